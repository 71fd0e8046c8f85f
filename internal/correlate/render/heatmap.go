package render

import (
	"fmt"
	"image"
	"image/color"
	"math"
	"strconv"

	"golang.org/x/image/font"
)

// MaxHeatMapLogs is the most logs that a heat map can label.
const MaxHeatMapLogs = 64

// maxAnnotatedLogs is the most logs for which the cells show their values.
const maxAnnotatedLogs = 20

// Lengths in pixels.
const (
	smallCellSize = 20
	largeCellSize = 42
	legendWidth   = 240
)

var (
	negativeColor  = color.RGBA{33, 102, 172, 255}
	zeroColor      = color.RGBA{250, 250, 250, 255}
	positiveColor  = color.RGBA{178, 24, 43, 255}
	undefinedColor = color.RGBA{176, 176, 176, 255}
)

func blendColors(from, to color.RGBA, weight float64) color.RGBA {
	blend := func(from, to uint8) uint8 {
		return uint8(math.Round(float64(from) + (float64(to)-float64(from))*weight))
	}
	return color.RGBA{blend(from.R, to.R), blend(from.G, to.G), blend(from.B, to.B), 255}
}

// selectCellColor saturates at a correlation of ±1.
func selectCellColor(correlation float64) color.RGBA {
	switch {
	case math.IsNaN(correlation):
		return undefinedColor
	case correlation < 0:
		return blendColors(zeroColor, negativeColor, min(-correlation, 1))
	default:
		return blendColors(zeroColor, positiveColor, min(correlation, 1))
	}
}

// drawHeatMap labels the rows with names and numbers, and the columns with the same numbers.
func drawHeatMap(face font.Face, m Matrix, title string) canvas {
	cellSize, logCount := smallCellSize, len(m.Names)
	if logCount <= maxAnnotatedLogs {
		cellSize = largeCellSize
	}
	title = truncateLabel(title)
	labels, labelWidth := make([]string, logCount), 0
	for i, name := range m.Names {
		labels[i] = fmt.Sprintf("%s   %d", truncateLabel(name), i+1)
		labelWidth = max(labelWidth, measureText(face, labels[i]))
	}
	grid := image.Rect(0, 0, logCount*cellSize, logCount*cellSize).Add(image.Pt(2*margin+labelWidth, margin+2*lineHeight))
	right := max(grid.Max.X, grid.Min.X+legendWidth+3*lineHeight, margin+measureText(face, title))
	c := newCanvas(face, right+margin, grid.Max.Y+2*margin+2*lineHeight)

	c.drawTextLine(title, 0, color.Black)
	for row, label := range labels {
		x, y := grid.Min.X+row*cellSize, grid.Min.Y+row*cellSize
		c.drawCenteredText(label, image.Rect(margin+labelWidth-measureText(face, label), y, margin+labelWidth, y+cellSize), color.Black)
		c.drawCenteredText(strconv.Itoa(row+1), image.Rect(x, grid.Min.Y-lineHeight, x+cellSize, grid.Min.Y), color.Black)
		for column := range labels {
			box := image.Rect(0, 0, cellSize-1, cellSize-1).Add(image.Pt(grid.Min.X+column*cellSize, y))
			c.drawCell(box, m.At(row, column), cellSize == largeCellSize)
		}
	}
	c.drawLegend(image.Pt(grid.Min.X, grid.Max.Y+margin))
	return c
}

func (c canvas) drawCell(box image.Rectangle, correlation float64, isAnnotated bool) {
	c.fillRectangle(box, selectCellColor(correlation))
	if !isAnnotated || math.IsNaN(correlation) {
		return
	}
	textColor := color.Black
	if math.Abs(correlation) > 0.65 {
		textColor = color.White
	}
	c.drawCenteredText(fmt.Sprintf("%.2f", math.Round(100*correlation)/100+0), box, textColor) // adding 0 converts -0 to 0
}

func (c canvas) drawLegend(origin image.Point) {
	newBox := func(left, right int) image.Rectangle { return image.Rect(left, 0, right, lineHeight*2/3).Add(origin) }
	labelOffset := image.Pt(0, lineHeight*3/4)
	for x := range legendWidth {
		c.fillRectangle(newBox(x, x+1), selectCellColor(2*float64(x)/(legendWidth-1)-1))
	}
	for i, label := range []string{"−1", "0", "+1"} {
		c.drawCenteredText(label, newBox(i*legendWidth/2, i*legendWidth/2).Add(labelOffset), color.Black)
	}
	swatch := newBox(legendWidth+lineHeight*3/2, legendWidth+lineHeight*5/2)
	c.fillRectangle(swatch, undefinedColor)
	c.drawCenteredText("none", swatch.Add(labelOffset), color.Black)
}
