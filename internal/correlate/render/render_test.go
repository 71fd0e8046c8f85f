package render

import (
	"encoding/json/v2"
	"image"
	"image/color"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/significance"
)

var exampleMatrix = Matrix{
	Names: []string{`a "b"`, "c\x1b[2J", "constant"},
	At: func(row, column int) float64 {
		nan := math.NaN()
		return [3][3]float64{{1, -1.25, nan}, {-1.25, 1, nan}, {nan, nan, nan}}[row][column]
	},
}

var exampleFinding = significance.Finding{
	Pair:          kernel.Pair{Second: 1, FirstSamples: 10, SecondSamples: 20, Correlation: -0.75},
	StandardError: 0.01, Scale: 2048 * time.Second, Lag: -31250 * time.Microsecond, Sigma: 7.5,
}

func TestWriteJSON(t *testing.T) {
	for _, test := range []struct {
		matrix   Matrix
		findings []significance.Finding
		expected string
	}{
		{Matrix{}, nil, `{"names": [], "significant": [], "correlation": []}`},
		{exampleMatrix.SelectLogs([]int{1, 0, 2}), []significance.Finding{exampleFinding}, `{
			"names": ["c\u001b[2J", "a \"b\"", "constant"], "correlation": [[1, -1.25, null], [-1.25, 1, null], [null, null, null]],
			"significant": [{"first_name": "a \"b\"", "second_name": "c\u001b[2J", "first_samples": 10, "second_samples": 20,
				"correlation": -0.75, "standard_error": 0.01, "scale": 2048, "lag": -0.03125, "significance": 7.5}]}`},
	} {
		var out strings.Builder
		var actual, expected any
		if err := WriteJSON(&out, test.matrix, test.findings, exampleMatrix.Names); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal([]byte(test.expected), &expected); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal([]byte(out.String()), &actual); err != nil || !reflect.DeepEqual(actual, expected) {
			t.Errorf("got %s, %v", &out, err)
		}
	}
}

func TestTableEscapesControlCharacters(t *testing.T) {
	var out strings.Builder
	err := WriteTable(&out, []significance.Finding{exampleFinding}, exampleMatrix.Names)
	expected := "correlation  log    samples  log       samples  error   scale  lag       significance\n" +
		`-0.7500      a "b"  10       c\x1b[2J  20       0.0100  2048s  -0.0313s  7.5` + "\n"
	if err != nil || out.String() != expected {
		t.Errorf("got\n%s%v", &out, err)
	}
}

func drawTestFigure(t *testing.T, plots ...PairPlot) image.Image {
	t.Helper()
	picture, err := DrawFigure(plots, exampleMatrix, "title")
	if err != nil {
		t.Fatal(err)
	}
	return picture
}

func TestHeatMapHasACellForEachPair(t *testing.T) {
	picture, pixelCounts := drawTestFigure(t), map[color.Color]float64{}
	for y := range picture.Bounds().Dy() {
		for x := range picture.Bounds().Dx() {
			pixelCounts[picture.At(x, y)]++
		}
	}
	for cellColor, expected := range map[color.RGBA]float64{positiveColor: 2, negativeColor: 2, undefinedColor: 5} {
		if cellCount := pixelCounts[cellColor] / (largeCellSize - 1) / (largeCellSize - 1); math.Round(cellCount) != expected {
			t.Errorf("%v covers %.1f cells, expected %v", cellColor, cellCount, expected)
		}
	}
}

func TestAnticorrelatedLogIsPlottedInverted(t *testing.T) {
	countVisiblePixelsOfFirst := func(correlation float64) (count int) {
		plot := PairPlot{Finding: significance.Finding{Pair: kernel.Pair{Correlation: correlation}, Scale: time.Second}}
		for i := range int64(20) {
			value := math.Sin(float64(i))
			plot.Traces[0].Means = append(plot.Traces[0].Means, significance.Sample{TimeNs: i * 1e9, Value: value})
			plot.Traces[1].Means = append(plot.Traces[1].Means, significance.Sample{TimeNs: i * 1e9, Value: 300 - 7*value})
		}
		picture := drawTestFigure(t, plot)
		for y := range plotHeight + 3*lineHeight {
			for x := range plotWidth {
				if red, _, blue, _ := picture.At(x, y).RGBA(); blue > red+0x6000 {
					count++
				}
			}
		}
		return count
	}
	// The second trace is drawn last, and covers the first where they coincide.
	if covered, separate := countVisiblePixelsOfFirst(-1), countVisiblePixelsOfFirst(1); separate < plotWidth || covered > separate/10 {
		t.Errorf("%d pixels of the first trace are visible with inversion, and %d without", covered, separate)
	}
}
