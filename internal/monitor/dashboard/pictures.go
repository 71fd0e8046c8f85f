package dashboard

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"nxwriter/internal/kafka"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/protocol/report"
	"nxwriter/schemas"
	"nxwriter/writer/codec"
)

const (
	maxPictures  = 12
	maxImageSide = 256
	maxTextBytes = 1000
)

type preview struct {
	Pictures []picture `json:"pictures"`
	IsRate   bool      `json:"is_rate,omitzero"`
}

// picture is a time series (Times and Values), or the latest array (Values or Image) or Text.
type picture struct {
	Title   string     `json:"title"`
	TimeMs  int64      `json:"time,omitzero"`
	TimesMs []float64  `json:"times,omitempty"`
	Values  []*float64 `json:"values,omitempty"` // nil where a value is not finite
	Image   *image     `json:"image,omitzero"`
	Text    string     `json:"text,omitzero"`
}

type image struct {
	Width   int     `json:"width"`
	Height  int     `json:"height"`
	Minimum float64 `json:"minimum"`
	Maximum float64 `json:"maximum"`
	Levels  []byte  `json:"levels"` // row by row, from 0 at Minimum to 255 at Maximum
}

func isFinite(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }

func (p *picture) appendValue(value float64) {
	if p.Values = append(p.Values, nil); isFinite(value) {
		p.Values[len(p.Values)-1] = &value
	}
}

func (p *picture) appendSample(timeMs, value float64) {
	p.TimesMs = append(p.TimesMs, timeMs)
	p.appendValue(value)
}

// buildRatePreview derives the event rate from successive counts. The rate is 0 within the gaps.
func buildRatePreview(counts []eventCount, gaps []report.Gap) preview {
	if len(counts) < 2 {
		return preview{}
	}
	var samples []scalarSample
	for i, current := range counts[1:] {
		previous := counts[i]
		activeMs := current.timeMs - previous.timeMs
		for _, gap := range gaps {
			activeMs -= max(0, min(gap.End, current.timeMs)-max(gap.Start, previous.timeMs))
		}
		if activeMs > 0 {
			samples = append(samples, scalarSample{current.timeMs * 1e6, 1000 * float64(current.count-previous.count) / float64(activeMs)})
		}
	}
	for _, gap := range gaps {
		if gap.End > counts[0].timeMs {
			samples = append(samples, scalarSample{(gap.Start + 1) * 1e6, 0}, scalarSample{(gap.End - 1) * 1e6, 0})
		}
	}
	return preview{Pictures: []picture{buildSeries("events per second", samples)}, IsRate: true}
}

type scalarSample struct {
	timeNs int64
	value  float64
}

// keepNewest sorts samples by time, and returns the last maxPreviewSamples.
func keepNewest(samples []scalarSample) []scalarSample {
	slices.SortStableFunc(samples, func(a, b scalarSample) int { return cmp.Compare(a.timeNs, b.timeNs) })
	return samples[max(0, len(samples)-maxPreviewSamples):]
}

func buildSeries(title string, samples []scalarSample) picture {
	series := picture{Title: title}
	for _, sample := range keepNewest(samples) {
		series.appendSample(float64(sample.timeNs)/1e6, sample.value)
	}
	return series
}

// sampleCollector keeps one source's recent scalars and latest arrays, by title. Records may come in any order.
type sampleCollector struct {
	schema  *schemas.Schema
	source  string
	message schemas.Message
	scalars map[string][]scalarSample
	latest  map[string]picture
}

// addRecord returns the number of samples that it found; a single array counts as maxPreviewSamples.
func (c *sampleCollector) addRecord(record kafka.Record) (weight int) {
	if id, _ := schemas.Identify(record.Value); id != c.schema.ID {
		return 0
	}
	if source, err := c.schema.Source(record.Value); err != nil || string(source) != c.source {
		return 0
	}
	if c.scalars == nil {
		c.scalars, c.latest = map[string][]scalarSample{}, map[string]picture{}
	}
	context := schemas.Context{KafkaTime: record.Time}
	if c.schema.Decode(record.Value, &c.message, context) != nil {
		context.EncodedFrame = &schemas.Column{} // the stream may have a frame_encoding
		if c.schema.Decode(record.Value, &c.message, context) != nil {
			return 0
		}
	}
	weight = c.addMessage("", &c.message)
	for i := range c.message.Parts {
		part := &c.message.Parts[i]
		if isTimestamp := len(part.Fields) == 1 && string(part.Fields[0].Unit) == "ns"; !isTimestamp {
			weight = max(weight, c.addMessage(part.Name, &part.Message))
		}
	}
	return weight
}

func (c *sampleCollector) addMessage(partName string, m *schemas.Message) (weight int) {
	if len(m.Times) == 0 || len(m.Starts) > 0 {
		return 0
	}
	if len(m.Fields) == 0 {
		for i, timeNs := range m.Times[1:] {
			c.addScalar("interval in ms", scalarSample{timeNs, float64(timeNs-m.Times[i]) / 1e6})
		}
	}
	weight = len(m.Times)
	for _, field := range m.Fields {
		title := cmp.Or(partName, string(field.Name))
		if len(field.Unit) > 0 {
			title += fmt.Sprintf(" in %s", field.Unit)
		}
		lastRow := len(m.Times) - 1
		if field.Type != ndarray.Text && ndarray.Count(field.Shape) == 1 {
			for i, timeNs := range m.Times {
				c.addScalar(title, scalarSample{timeNs, ndarray.Load(field.Type, field.Data[i*field.Type.Size():]).Float64()})
			}
		} else if timeMs := m.Times[lastRow] / 1e6; timeMs > c.latest[title].TimeMs && c.hasRoomFor(title) {
			c.latest[title] = buildRowPicture(title, timeMs, field, lastRow)
		}
		if ndarray.Count(field.Shape) > 1 && partName == "" {
			weight = maxPreviewSamples
		}
	}
	return weight
}

func (c *sampleCollector) hasRoomFor(title string) bool {
	return len(c.scalars)+len(c.latest) < maxPictures || c.scalars[title] != nil || c.latest[title].Title != ""
}

func (c *sampleCollector) addScalar(title string, sample scalarSample) {
	if !c.hasRoomFor(title) {
		return
	}
	samples := append(c.scalars[title], sample)
	if len(samples) > 2*maxPreviewSamples {
		samples = keepNewest(samples)
	}
	c.scalars[title] = samples
}

func (c *sampleCollector) buildPreview() preview {
	pictures := slices.Collect(maps.Values(c.latest))
	for title, samples := range c.scalars {
		pictures = append(pictures, buildSeries(title, samples))
	}
	slices.SortFunc(pictures, func(a, b picture) int { return cmp.Compare(a.Title, b.Title) })
	return preview{Pictures: pictures}
}

// buildRowPicture shows text as it is, a vector as a line, and a larger array's first two axes as an image.
func buildRowPicture(title string, timeMs int64, field schemas.Field, rowIndex int) picture {
	result := picture{Title: title, TimeMs: timeMs}
	row := ndarray.Array{Type: field.Type, Shape: slices.DeleteFunc(slices.Clone(field.Shape), func(length int) bool { return length == 1 })}
	if field.Encoded {
		row.Data = make([]byte, min(field.RowSize(), 16*maxPreviewBytes))
		if err := codec.BSLZ4.Decode(row.Data, field.Data, field.ElementSize()); err != nil || len(row.Data) < field.RowSize() {
			result.Text = "The compressed frame cannot be shown."
			return result
		}
	} else {
		row.Data = field.Data[rowIndex*field.RowSize():][:field.RowSize()]
	}
	switch {
	case field.Type == ndarray.Text || row.Len() == 0:
		result.Text = string(bytes.Join(bytes.FieldsFunc(row.Data[:min(len(row.Data), maxTextBytes)], func(r rune) bool { return r == 0 }), []byte(" ")))
	case len(row.Shape) < 2:
		for _, value := range averageBlocks(row, 1, row.Len(), 1, min(row.Len(), maxPreviewSamples)) {
			result.appendValue(value)
		}
	default:
		result.Image = buildImage(row)
	}
	return result
}

func buildImage(array ndarray.Array) *image {
	rowCount, columnCount := array.Shape[0], array.Shape[1]
	step := (max(rowCount, columnCount) + maxImageSide - 1) / maxImageSide
	result := &image{Height: max(1, rowCount/step), Width: max(1, columnCount/step)}
	means := averageBlocks(array, rowCount, columnCount, result.Height, result.Width)
	if finite := slices.DeleteFunc(slices.Clone(means), func(mean float64) bool { return !isFinite(mean) }); len(finite) > 0 {
		result.Minimum, result.Maximum = slices.Min(finite), slices.Max(finite)
	}
	result.Levels = make([]byte, len(means))
	for i, mean := range means {
		if level := 255 * (mean - result.Minimum) / (result.Maximum - result.Minimum); isFinite(level) {
			result.Levels[i] = byte(math.Round(level))
		}
	}
	return result
}

// averageBlocks reduces an array of rowCount × columnCount cells to height × width means. A cell includes all further axes.
func averageBlocks(array ndarray.Array, rowCount, columnCount, height, width int) []float64 {
	means, counts := make([]float64, height*width), make([]float64, height*width)
	cellSize := array.Len() / (rowCount * columnCount)
	for row := range rowCount {
		firstBlock := row * height / rowCount * width
		for column := range columnCount {
			block := firstBlock + column*width/columnCount
			for i := range cellSize {
				means[block] += array.At((row*columnCount+column)*cellSize + i).Float64()
			}
			counts[block] += float64(cellSize)
		}
	}
	for i := range means {
		means[i] /= counts[i]
	}
	return means
}
