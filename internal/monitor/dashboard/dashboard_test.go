package dashboard

import (
	"math"
	"slices"
	"testing"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/kafka"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/protocol/client"
	"nxwriter/internal/protocol/report"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
	"nxwriter/writer/codec"
)

func newFinished(jobID string, revision int, timeMs int64) report.Finished {
	return report.Finished{Header: report.Header{Time: timeMs}, JobID: jobID, Revision: revision}
}

func TestHistoryJoinsStoredAndAnnouncedRuns(t *testing.T) {
	store, err := jobstore.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	h := newHistory(store.History())
	for _, finalReport := range []report.Finished{newFinished("oldest", 1, 5), newFinished("a", 1, 10), newFinished("a", 2, 30)} {
		if err := h.store.Save(&finalReport); err != nil {
			t.Fatal(err)
		}
	}
	h.addAnnounced([]report.Finished{newFinished("remote", 1, 20), newFinished("a", 2, 31)})
	runs, totalCount, _ := h.listRuns(3)
	expected := []finishedRun{
		{JobID: "a", Revision: 2, TimeMs: 30}, {JobID: "remote", Revision: 1, TimeMs: 20}, {JobID: "a", Revision: 1, TimeMs: 10, IsSuperseded: true},
	}
	isSame := func(a, b finishedRun) bool {
		return a.JobID == b.JobID && a.Revision == b.Revision && a.TimeMs == b.TimeMs && a.IsSuperseded == b.IsSuperseded
	}
	if !slices.EqualFunc(runs, expected, isSame) || totalCount != 4 {
		t.Errorf("got %+v, expected %+v", runs, expected)
	}
	if finalReport, err := h.getReport(runs[1].ID); err != nil || finalReport.Time != 20 {
		t.Errorf("the announced report is %+v, error %v", finalReport, err)
	}
}

func TestTrendIsBoundedAndUnknownWhileAWriterIsSilent(t *testing.T) {
	job := report.Job{Topics: []report.Topic{{Lag: 3}, {Lag: 4}}, Streams: []report.Stream{{Events: 1}}}
	writer, p := client.Writer{Status: report.Status{Jobs: []report.Job{job}}}, &pool{}
	for timeMs := range int64(maxTrendPoints + 5) {
		job.Streams[0].LatestTime, writer.Silent = timeMs, timeMs == maxTrendPoints+4
		p.addTrendPoint(timeMs, []writerStatus{newWriterStatus(writer)})
	}
	trend := p.getTrend()
	if len(trend) != maxTrendPoints || trend[0].TimeMs != 5 || *trend[0].Lag != 7 || trend[maxTrendPoints-1].Lag != nil {
		t.Errorf("%d points from %+v to %+v", len(trend), trend[0], trend[len(trend)-1])
	}
	if count := len(p.getEventCounts(streamKey{})); count != maxTrendPoints {
		t.Errorf("%d event counts", count)
	}
	if p.addTrendPoint(0, nil); len(p.eventCounts) > 0 {
		t.Error("the event counts of an ended job are kept")
	}
}

func getValues(p picture) (values []float64) {
	for _, value := range p.Values {
		if values = append(values, -1); value != nil {
			values[len(values)-1] = *value
		}
	}
	return values
}

func TestRateIsZeroInAGapAndUndilutedAfterIt(t *testing.T) {
	counts := []eventCount{{1000, 0}, {3000, 200}, {64_000, 300}}
	rates := getValues(buildRatePreview(counts, []report.Gap{{Start: 3000, End: 63_000}}).Pictures[0])
	if expected := []float64{100, 0, 0, 100}; !slices.Equal(rates, expected) {
		t.Errorf("got %v, expected %v", rates, expected)
	}
}

func TestLogPreviewKeepsTheNewestSamplesInOrder(t *testing.T) {
	var builder encode.Builder
	collector := &sampleCollector{schema: schemas.F144, source: "motor"}
	add := func(source string, timeNs int64, value float64) {
		collector.addRecord(kafka.Record{Value: builder.F144(source, timeNs, ndarray.Scalar(ndarray.Float64, ndarray.Float(value)))})
	}
	add("motor", 9001, math.NaN())
	add("other", 9002, 5)
	for i := int64(9000); i > 0; i-- {
		add("motor", i, float64(i))
	}
	values := getValues(collector.buildPreview().Pictures[0])
	if len(values) != maxPreviewSamples || values[0] != 8002 || !slices.Equal(values[len(values)-2:], []float64{9000, -1}) {
		t.Errorf("%d values from %v to %v", len(values), values[0], values[len(values)-2:])
	}
}

func TestFramePreviewIsReducedAlsoIfCompressed(t *testing.T) {
	const rowCount, columnCount = 512, 1024
	pixels := make([]uint16, rowCount*columnCount)
	for i := range pixels {
		pixels[i] = uint16(i % columnCount / (columnCount / 2) * 1000)
	}
	raw := encode.Array(pixels)
	raw.Shape = []int{rowCount, columnCount}
	compressed := ndarray.Array{Type: raw.Type, Shape: raw.Shape, Data: codec.BSLZ4.Encode(nil, raw.Data, 2)}
	for _, frame := range []ndarray.Array{raw, compressed} {
		var builder encode.Builder
		collector := &sampleCollector{schema: schemas.AD00, source: "camera"}
		collector.addRecord(kafka.Record{Value: builder.AD00("camera", 1e9, frame)})
		image := collector.buildPreview().Pictures[0].Image
		if image.Width != 256 || image.Height != 128 || image.Maximum != 1000 || image.Levels[127] != 0 || image.Levels[128] != 255 {
			t.Errorf("a frame of %d bytes gave %d × %d up to %v", len(frame.Data), image.Width, image.Height, image.Maximum)
		}
	}
}
