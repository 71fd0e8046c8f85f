package verify

import (
	"cmp"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/writer/checksum"
)

// sample is the value of one field of a sample in Kafka, as the file must have it in a row of that time.
type sample struct {
	timeNs      int64
	regionIndex int32
	crc         checksum.CRC // of the elements, in the dataset's type
}

func compareSamples(a, b sample) int {
	return cmp.Or(cmp.Compare(a.timeNs, b.timeNs), cmp.Compare(a.regionIndex, b.regionIndex), cmp.Compare(a.crc, b.crc))
}

// region is the part of a row that a sample fills: all of it, unless the row is padded or is a histogram of several blocks.
type region struct {
	offset, shape []int       // as in the message
	hyperslabs    []hyperslab // where the writer may have stored it
}

// hyperslab has the rank of a row.
type hyperslab struct{ offset, shape []int }

// datasetSamples holds the samples that one dataset must have. Its element type is ndarray.Unknown if it does not exist.
type datasetSamples struct {
	path      string
	element   hdf5.Element
	rowShape  []int
	hasFrames bool

	regions   []region
	samples   []sample
	isFound   []bool
	converted []byte
}

// internRegion returns the index of a sample's region. Shapes are aligned at their last axis.
func (d *datasetSamples) internRegion(offset, shape []int) int32 {
	index := slices.IndexFunc(d.regions, func(r region) bool { return slices.Equal(r.offset, offset) && slices.Equal(r.shape, shape) })
	if index >= 0 {
		return int32(index)
	}
	r := region{offset: slices.Clone(offset), shape: slices.Clone(shape)}
	r.addHyperslab(r.shape, d.rowShape)
	reversedShape := slices.Clone(shape)
	if slices.Reverse(reversedShape); d.hasFrames && !slices.Equal(reversedShape, shape) { // the writer prefers the order of array_size
		r.addHyperslab(reversedShape, d.rowShape)
	}
	d.regions = append(d.regions, r)
	return int32(len(d.regions) - 1)
}

// addHyperslab adds the region's location with the given shape, if that fits into a row.
func (r *region) addHyperslab(shape, rowShape []int) {
	rank, offset := len(rowShape), r.offset
	for len(shape) > rank && shape[0] == 1 {
		shape, offset = shape[1:], offset[min(1, len(offset)):]
	}
	if len(shape) > rank {
		return
	}
	h := hyperslab{slices.Concat(make([]int, rank-len(offset)), offset), slices.Concat(slices.Repeat([]int{1}, rank-len(shape)), shape)}
	for axis, length := range rowShape {
		if h.offset[axis]+h.shape[axis] > length {
			return
		}
	}
	r.hyperslabs = append(r.hyperslabs, h)
}

// convertElements returns elements of a field in the dataset's type. The result is valid until the next call.
func (d *datasetSamples) convertElements(field *schemas.Field, data []byte) []byte {
	target, size := d.element.Type, field.ElementSize()
	if target == ndarray.Unknown || field.Type == target && size == d.element.Size() {
		return data
	}
	out := d.converted[:0]
	for ; size > 0 && len(data) > 0; data = data[size:] {
		end := len(out) + d.element.Size()
		switch {
		case field.Type == ndarray.Text:
			out = append(out, data[:min(size, d.element.Width)]...)
		case field.Gaps && ndarray.Load(field.Type, data) == ndarray.Missing(field.Type):
			if target != ndarray.Text {
				out, _ = ndarray.Missing(target).Append(out, target)
			}
		case target == ndarray.Text:
			out = append(out, ndarray.Load(field.Type, data).String()...)
		default:
			out, _ = ndarray.Load(field.Type, data).Append(out, target)
		}
		out = append(out, make([]byte, max(0, end-len(out)))...)
	}
	d.converted = out
	return out
}

func (d *datasetSamples) sortSamples() {
	slices.SortFunc(d.samples, compareSamples)
	d.samples = slices.Compact(d.samples)
	d.isFound = make([]bool, len(d.samples))
}

func (d *datasetSamples) markFound(s sample) {
	if index, exists := slices.BinarySearchFunc(d.samples, s, compareSamples); exists {
		d.isFound[index] = true
	}
}

// matchRow marks the samples that a row of the file holds.
func (d *datasetSamples) matchRow(timeNs int64, row []byte) {
	for next := (sample{timeNs: timeNs}); ; next.regionIndex++ {
		index, _ := slices.BinarySearchFunc(d.samples, next, compareSamples)
		if index == len(d.samples) || d.samples[index].timeNs != timeNs {
			return
		}
		next.regionIndex = d.samples[index].regionIndex
		for _, h := range d.regions[next.regionIndex].hyperslabs {
			d.markFound(sample{timeNs, next.regionIndex, appendRegion(0, row, d.rowShape, h.offset, h.shape)})
		}
	}
}

// appendRegion adds a hyperslab of an array with the shape arrayShape to crc.
func appendRegion(crc checksum.CRC, array []byte, arrayShape, offset, shape []int) checksum.CRC {
	if slices.Equal(shape, arrayShape) {
		return crc.Append(array)
	}
	stride := len(array) / max(1, arrayShape[0])
	if len(shape) == 1 {
		return crc.Append(array[offset[0]*stride:][:shape[0]*stride])
	}
	for i := range shape[0] {
		crc = appendRegion(crc, array[(offset[0]+i)*stride:][:stride], arrayShape[1:], offset[1:], shape[1:])
	}
	return crc
}
