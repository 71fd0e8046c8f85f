package render

import (
	"fmt"
	"image"
	"image/color"
	"math"
	"time"

	"golang.org/x/image/font"
	"golang.org/x/image/vector"

	"nxwriter/internal/correlate/significance"
)

// Lengths in pixels.
const (
	plotWidth, plotHeight = 820, 170
	axisLabelWidth        = 40
	strokeWidth           = 1.5
)

var (
	traceColors = [2]color.RGBA{{0, 100, 170, 255}, {200, 85, 0, 255}}
	gridColor   = color.RGBA{225, 225, 225, 255}
)

// PairPlot is the two logs of a finding.
type PairPlot struct {
	Finding significance.Finding
	Names   [2]string
	Traces  [2]significance.Trace
}

// plotAxes maps times and standardized values to pixels.
type plotAxes struct {
	area           image.Rectangle
	startNs, endNs int64
	maxMagnitude   float64
}

func (a plotAxes) projectPoint(timeNs int64, value float64) (x, y float64) {
	return float64(a.area.Min.X) + float64(timeNs-a.startNs)/float64(a.endNs-a.startNs)*float64(a.area.Dx()-1),
		float64(a.area.Min.Y) + (1-value/a.maxMagnitude)/2*float64(a.area.Dy()-1)
}

// standardizeTrace returns a function that gives the trace's means an average of 0 and a standard deviation of |sign|.
func standardizeTrace(trace significance.Trace, sign float64) func(float64) float64 {
	var average, variance float64
	for _, mean := range trace.Means {
		average += mean.Value / float64(len(trace.Means))
	}
	for _, mean := range trace.Means {
		variance += (mean.Value - average) * (mean.Value - average) / float64(len(trace.Means))
	}
	deviation := math.Sqrt(max(variance, math.SmallestNonzeroFloat64))
	return func(value float64) float64 { return sign * (value - average) / deviation }
}

// drawPairPlot overlays the two logs: their samples as dots and their means as lines.
func drawPairPlot(face font.Face, plot PairPlot) canvas {
	f := plot.Finding
	title := fmt.Sprintf("Correlation %+.3f ± %.3f at a scale of %s, significance %.1f σ. Linear trends removed; values in standard deviations.",
		f.Correlation, f.StandardError, formatSeconds(f.Scale), f.Sigma)
	labels := [2]string{truncateLabel(plot.Names[0]), truncateLabel(plot.Names[1])}
	if f.Correlation < 0 {
		labels[1] += ", inverted"
	}
	if f.Lag != 0 {
		labels[1] += ", shifted by " + formatSeconds(-f.Lag)
	}
	axes := plotAxes{
		area:    image.Rect(0, 0, plotWidth, plotHeight).Add(image.Pt(axisLabelWidth, 2*margin+3*lineHeight)),
		startNs: math.MaxInt64, endNs: math.MinInt64, maxMagnitude: 2,
	}
	standardize := [2]func(float64) float64{standardizeTrace(plot.Traces[0], 1), standardizeTrace(plot.Traces[1], math.Copysign(1, f.Correlation))}
	for i, trace := range plot.Traces {
		for _, mean := range trace.Means {
			axes.startNs, axes.endNs = min(axes.startNs, mean.TimeNs-int64(f.Scale/2)), max(axes.endNs, mean.TimeNs+int64(f.Scale/2))
			axes.maxMagnitude = max(axes.maxMagnitude, math.Abs(standardize[i](mean.Value)))
		}
	}
	axes.maxMagnitude *= 1.15

	width := max(axes.area.Max.X+axisLabelWidth, 2*margin+max(measureText(face, title), measureText(face, labels[0]), measureText(face, labels[1])))
	c := newCanvas(face, width, axes.area.Max.Y+2*lineHeight+margin)
	c.drawTextLine(title, 0, color.Black)
	for i, label := range labels {
		c.drawTextLine(label, 1+i, traceColors[i])
	}
	if axes.endNs <= axes.startNs {
		return c
	}
	c.drawAxes(axes)
	for i, trace := range plot.Traces {
		dotColor := blendColors(zeroColor, traceColors[i], 0.3)
		for _, sample := range trace.Samples {
			x, y := axes.projectPoint(sample.TimeNs, standardize[i](sample.Value))
			if dot := image.Rect(0, 0, 2, 2).Add(image.Pt(int(x), int(y))); dot.In(axes.area) {
				c.fillRectangle(dot, dotColor)
			}
		}
	}
	for i, trace := range plot.Traces {
		c.drawPolyline(axes, trace.Means, standardize[i], traceColors[i])
	}
	return c
}

// selectTickStep returns the smallest of 1, 2 or 5 times a power of ten that is at least minStep.
func selectTickStep(minStep float64) float64 {
	decade := math.Pow(10, math.Floor(math.Log10(minStep)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*decade >= minStep {
			return factor * decade
		}
	}
	return 10 * decade
}

func (c canvas) drawAxes(axes plotAxes) {
	area := axes.area
	valueStep := selectTickStep(axes.maxMagnitude / 3)
	for value := -valueStep * math.Floor(axes.maxMagnitude/valueStep); value <= axes.maxMagnitude; value += valueStep {
		_, y := axes.projectPoint(axes.startNs, value)
		c.fillRectangle(image.Rect(area.Min.X, int(y), area.Max.X, int(y)+1), gridColor)
		c.drawCenteredText(fmt.Sprint(value), image.Rect(margin, int(y), area.Min.X, int(y)), color.Black)
	}
	durationNs := axes.endNs - axes.startNs
	for offsetNs, stepNs := int64(0), int64(selectTickStep(float64(durationNs)/9)); offsetNs <= durationNs; offsetNs += stepNs {
		x, _ := axes.projectPoint(axes.startNs+offsetNs, 0)
		c.fillRectangle(image.Rect(int(x), area.Min.Y, int(x)+1, area.Max.Y), gridColor)
		c.drawCenteredText(formatSeconds(time.Duration(offsetNs)), image.Rect(int(x), area.Max.Y, int(x), area.Max.Y+lineHeight), color.Black)
	}
	caption := "Time since " + time.Unix(0, axes.startNs).UTC().Format("2006-01-02 15:04:05.000 MST")
	c.drawCenteredText(caption, image.Rect(area.Min.X, area.Max.Y+lineHeight, area.Max.X, area.Max.Y+2*lineHeight), color.Black)
}

// drawPolyline fills one antialiased rectangle for each segment.
func (c canvas) drawPolyline(axes plotAxes, points significance.Series, standardize func(float64) float64, lineColor color.Color) {
	rasterizer := vector.NewRasterizer(c.Rect.Dx(), c.Rect.Dy())
	for i := 1; i < len(points); i++ {
		x0, y0 := axes.projectPoint(points[i-1].TimeNs, standardize(points[i-1].Value))
		x1, y1 := axes.projectPoint(points[i].TimeNs, standardize(points[i].Value))
		factor := strokeWidth / 2 / math.Hypot(x1-x0, y1-y0)
		normalX, normalY := (y0-y1)*factor, (x1-x0)*factor
		rasterizer.MoveTo(float32(x0+normalX), float32(y0+normalY))
		rasterizer.LineTo(float32(x1+normalX), float32(y1+normalY))
		rasterizer.LineTo(float32(x1-normalX), float32(y1-normalY))
		rasterizer.LineTo(float32(x0-normalX), float32(y0-normalY))
		rasterizer.ClosePath()
	}
	rasterizer.Draw(c.RGBA, c.Rect, image.NewUniform(lineColor), image.Point{})
}
