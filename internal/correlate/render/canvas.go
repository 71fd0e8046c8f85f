package render

import (
	"image"
	"image/color"
	"image/draw"

	"golang.org/x/image/font"
	"golang.org/x/image/font/gofont/goregular"
	"golang.org/x/image/font/opentype"
	"golang.org/x/image/math/fixed"

	"nxwriter/internal/monitor/logging"
)

// Lengths in pixels.
const (
	fontSize   = 13
	margin     = 12
	lineHeight = 22
)

const maxLabelRunes = 100

// DrawFigure returns an image of the pair plots, one below the other, and then the heat map.
func DrawFigure(plots []PairPlot, m Matrix, heatMapTitle string) (image.Image, error) {
	typeface, err := opentype.Parse(goregular.TTF)
	if err != nil {
		return nil, err
	}
	face, err := opentype.NewFace(typeface, &opentype.FaceOptions{Size: fontSize, DPI: 72, Hinting: font.HintingFull})
	if err != nil {
		return nil, err
	}
	var panels []canvas
	for _, plot := range plots {
		panels = append(panels, drawPairPlot(face, plot))
	}
	panels = append(panels, drawHeatMap(face, m, heatMapTitle))

	var width, height int
	for _, panel := range panels {
		width, height = max(width, panel.Rect.Dx()), height+panel.Rect.Dy()
	}
	picture, top := newCanvas(face, width, height), 0
	for _, panel := range panels {
		draw.Draw(picture.RGBA, panel.Rect.Add(image.Pt(0, top)), panel.RGBA, image.Point{}, draw.Src)
		top += panel.Rect.Dy()
	}
	return picture.RGBA, nil
}

// truncateLabel keeps the end of a long name, where paths differ.
func truncateLabel(name string) string {
	runes := []rune(logging.Printable(name))
	if len(runes) <= maxLabelRunes {
		return string(runes)
	}
	return "…" + string(runes[len(runes)-maxLabelRunes+1:])
}

type canvas struct {
	*image.RGBA
	face font.Face
}

func newCanvas(face font.Face, width, height int) canvas {
	c := canvas{image.NewRGBA(image.Rect(0, 0, width, height)), face}
	c.fillRectangle(c.Rect, color.White)
	return c
}

func measureText(face font.Face, text string) int { return font.MeasureString(face, text).Ceil() }

func (c canvas) fillRectangle(box image.Rectangle, fillColor color.Color) {
	draw.Draw(c.RGBA, box, image.NewUniform(fillColor), image.Point{}, draw.Src)
}

func (c canvas) drawCenteredText(text string, box image.Rectangle, textColor color.Color) {
	center := box.Min.Add(box.Max).Div(2)
	drawer := font.Drawer{Dst: c.RGBA, Src: image.NewUniform(textColor), Face: c.face}
	drawer.Dot = fixed.P(center.X-measureText(c.face, text)/2, center.Y+c.face.Metrics().CapHeight.Round()/2)
	drawer.DrawString(text)
}

// drawTextLine draws left-aligned text in the given line from the top, counted from 0.
func (c canvas) drawTextLine(text string, line int, textColor color.Color) {
	c.drawCenteredText(text, image.Rect(0, 0, measureText(c.face, text), lineHeight).Add(image.Pt(margin, margin+line*lineHeight)), textColor)
}
