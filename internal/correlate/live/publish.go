package live

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/render"
	"nxwriter/internal/correlate/significance"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas/encode"
)

const (
	maxBatchBytes        = 1_000_000 // within a broker's default limit
	maxUnsentBytes       = 64 << 20
	shutdownFlushTimeout = 5 * time.Second
)

var rankAxis = []string{"rank"}

// publisher sends results without waiting for Kafka. The shapes of their variables
// are constant, so that each becomes one dataset of a file. It is safe for concurrent use.
type publisher struct {
	options          *Options
	client           *kgo.Client
	sendLog, lateLog zerolog.Logger
}

func newPublisher(o *Options) (*publisher, error) {
	client, err := o.Kafka.Client(kgo.DefaultProduceTopic(o.OutputTopic), kgo.AllowAutoTopicCreation(),
		kgo.ProducerBatchMaxBytes(maxBatchBytes), kgo.MaxBufferedBytes(maxUnsentBytes))
	return &publisher{options: o, client: client, sendLog: o.newThrottledLog(), lateLog: o.newThrottledLog()}, err
}

func (p *publisher) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownFlushTimeout)
	defer cancel()
	if err := p.client.Flush(ctx); err != nil {
		p.options.Log.Error().Err(err).Msg("the last results were not published")
	}
	p.client.Close()
}

func (p *publisher) publishResult(result kernel.Result, names []string, drops dropCounts) {
	p.sendMessage("_pairs", result.EndNs, append(p.encodePairs(result.Pairs, names),
		encode.Variable{Name: "late_samples", Value: encode.Scalar(drops.late)},
		encode.Variable{Name: "skipped_samples", Value: encode.Scalar(drops.skipped)}))
	if len(p.options.Matrix) > 0 {
		p.sendMessage("_matrix", result.EndNs, p.encodeMatrix(result))
	}
	if drops.late > 0 {
		p.lateLog.Warn().Uint64("samples", drops.late).Str("last_source", drops.lastLateSource).
			Msgf("samples arrived after their window was computed, later than --leeway=%v", p.options.AllowedLateness)
	}
}

func (p *publisher) publishFindings(endNs int64, findings []significance.Finding, names []string) {
	p.sendMessage("_significant", endNs, p.encodeFindings(findings, names))
	if out := p.options.Print; out != nil {
		fmt.Fprintf(out, "\n%s\n", time.Unix(0, endNs).UTC().Format(time.RFC3339Nano))
		_ = render.WriteTable(out, findings, names) // a closed terminal must not stop the service
	}
}

func (p *publisher) sendMessage(sourceSuffix string, endNs int64, variables []encode.Variable) {
	source := p.options.Name + sourceSuffix
	record := &kgo.Record{Key: []byte(source), Value: new(encode.Builder).DA00(source, endNs, variables...)}
	p.client.TryProduce(context.Background(), record, func(_ *kgo.Record, err error) {
		if err != nil {
			p.sendLog.Error().Str("topic", p.options.OutputTopic).Err(err).Msg("a result was not published")
		}
	})
}

func (p *publisher) newNaNColumn() []float64 {
	return slices.Repeat([]float64{math.NaN()}, p.options.Top)
}

// encodePairs pads the ranking to --top rows with NaN, empty names and sample counts of 0.
func (p *publisher) encodePairs(pairs []kernel.Pair, names []string) []encode.Variable {
	top, correlations := p.options.Top, p.newNaNColumn()
	firstNames, secondNames := make([]string, top), make([]string, top)
	firstSamples, secondSamples := make([]int32, top), make([]int32, top)
	for i, pair := range pairs {
		correlations[i] = pair.Correlation
		firstNames[i], secondNames[i] = names[pair.First], names[pair.Second]
		firstSamples[i], secondSamples[i] = int32(pair.FirstSamples), int32(pair.SecondSamples)
	}
	return []encode.Variable{
		{Name: "correlation", Axes: rankAxis, Value: encode.Array(correlations)},
		{Name: "first_name", Axes: []string{"rank", "byte"}, Value: p.encodeNames(firstNames)},
		{Name: "second_name", Axes: []string{"rank", "byte"}, Value: p.encodeNames(secondNames)},
		{Name: "first_samples", Axes: rankAxis, Value: encode.Array(firstSamples)},
		{Name: "second_samples", Axes: rankAxis, Value: encode.Array(secondSamples)},
	}
}

func (p *publisher) encodeFindings(findings []significance.Finding, names []string) []encode.Variable {
	pairs := make([]kernel.Pair, len(findings))
	standardErrors, sigmas, scales, lags := p.newNaNColumn(), p.newNaNColumn(), p.newNaNColumn(), p.newNaNColumn()
	for i, f := range findings {
		pairs[i], standardErrors[i], sigmas[i], scales[i], lags[i] = f.Pair, f.StandardError, f.Sigma, f.Scale.Seconds(), f.Lag.Seconds()
	}
	return append(p.encodePairs(pairs, names),
		encode.Variable{Name: "standard_error", Axes: rankAxis, Value: encode.Array(standardErrors)},
		encode.Variable{Name: "significance", Axes: rankAxis, Value: encode.Array(sigmas)},
		encode.Variable{Name: "scale", Axes: rankAxis, Unit: "s", Value: encode.Array(scales)},
		encode.Variable{Name: "lag", Axes: rankAxis, Unit: "s", Value: encode.Array(lags)})
}

func (p *publisher) encodeMatrix(result kernel.Result) []encode.Variable {
	logCount := len(result.SampleCounts)
	sampleCounts := make([]int32, logCount)
	for i, count := range result.SampleCounts {
		sampleCounts[i] = int32(count)
	}
	return []encode.Variable{
		{Name: "correlation", Axes: []string{"row", "column"}, Value: encode.Array(result.Matrix, logCount, logCount)},
		{Name: "name", Axes: []string{"row", "byte"}, Value: p.encodeNames(p.options.Matrix)},
		{Name: "samples", Axes: []string{"row"}, Value: encode.Array(sampleCounts)},
	}
}

// encodeNames returns rows of UTF-8 padded with zeros, since da00 has no arrays of text.
func (p *publisher) encodeNames(names []string) ndarray.Array {
	width := p.options.NameBytes
	rows := make([]uint8, len(names)*width)
	for i, name := range names {
		copy(rows[i*width:], strings.ToValidUTF8(name[:min(len(name), width)], ""))
	}
	return encode.Array(rows, len(names), width)
}
