package structure

// Limits on a structure, besides those of jsondoc. Exceeding one is Fatal.
const (
	maxStreams          = 100_000  // excluding companions
	maxNameBytes        = 1024     // bytes
	maxPathBytes        = 4096     // bytes
	maxDescriptionBytes = 32 << 10 // reserved for a data array's unit or label
	maxRank             = 16
	maxElements         = 1 << 30   // in a declared shape
	maxRowBytes         = 256 << 20 // in one row or chunk of a stream
	maxReservedBytes    = 1 << 30   // in one row and one chunk of all streams together
	maxGeneratedBytes   = 256 << 20 // of padding and generated values
)

// maxProblems is how many problems of each severity are listed.
const maxProblems = 1000

// reportLimit reports an exceeded limit, and stops the parsing.
func (p *parser) reportLimit(at *node, format string, args ...any) {
	p.report(Fatal, at, format, args...)
	p.limitExceeded = true
}

// addGeneratedBytes counts padding and generated values, and reports whether they are within the limit.
func (p *parser) addGeneratedBytes(at *node, bytes int) bool {
	if p.generatedBytes += bytes; p.generatedBytes > maxGeneratedBytes {
		p.reportLimit(at, "padding and generated values come to more than the limit of %d MB for a structure", maxGeneratedBytes>>20)
	}
	return !p.limitExceeded
}

// reserveBytes counts a row or chunk that the writer will have to hold.
func (p *parser) reserveBytes(at *node, elementSize int, shape ...int) {
	if elementSize == 0 {
		elementSize = 1 // the type is unknown, so assume the smallest
	}
	bytes := saturatingProduct(elementSize, shape...)
	switch p.reservedBytes += bytes; {
	case bytes > maxRowBytes:
		p.reportLimit(at, "%v elements take more than the limit of %d MB", shape, maxRowBytes>>20)
	case p.reservedBytes > maxReservedBytes:
		p.reportLimit(at, "the rows and chunks of all streams come to more than the limit of %d MB", maxReservedBytes>>20)
	}
}

// saturatedCount exceeds every limit, and cannot overflow in a product.
const saturatedCount = 1 << 40

// saturatingProduct multiplies lengths, capping the result at saturatedCount.
func saturatingProduct(first int, others ...int) int {
	for _, length := range others {
		if length != 0 && first > saturatedCount/length {
			first = saturatedCount
		} else {
			first *= length
		}
	}
	return first
}
