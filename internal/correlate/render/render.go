// Package render formats correlations as a table, as JSON and as an image.
package render

import (
	"bufio"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"math"
	"strconv"
	"text/tabwriter"
	"time"

	"nxwriter/internal/correlate/significance"
	"nxwriter/internal/monitor/logging"
)

// Matrix is the plain correlations of some logs with each other.
type Matrix struct {
	Names []string
	At    func(row, column int) float64 // NaN where the correlation is undefined
}

// SelectLogs returns the submatrix of the logs with these indexes, in their order.
func (m Matrix) SelectLogs(indexes []int) Matrix {
	submatrix := Matrix{At: func(row, column int) float64 { return m.At(indexes[row], indexes[column]) }}
	for _, index := range indexes {
		submatrix.Names = append(submatrix.Names, m.Names[index])
	}
	return submatrix
}

// formatSeconds gives a duration to three significant digits, without a space or an exponent.
func formatSeconds(d time.Duration) string {
	step := time.Duration(1)
	for d.Abs()/step >= 1000 && step < time.Second {
		step *= 10
	}
	return strconv.FormatFloat(float64(d.Round(step))/1e9, 'f', -1, 64) + "s"
}

// WriteTable writes the findings, whose streams index names, or one line if there are none.
func WriteTable(w io.Writer, findings []significance.Finding, names []string) error {
	if len(findings) == 0 {
		_, err := fmt.Fprintf(w, "Nothing significant among %d scalar logs.\n", len(names))
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "correlation\tlog\tsamples\tlog\tsamples\terror\tscale\tlag\tsignificance")
	for _, f := range findings {
		fmt.Fprintf(table, "%+.4f\t%s\t%d\t%s\t%d\t%.4f\t%s\t%s\t%.1f\n", f.Correlation,
			logging.Printable(names[f.First]), f.FirstSamples, logging.Printable(names[f.Second]), f.SecondSamples,
			f.StandardError, formatSeconds(f.Scale), formatSeconds(f.Lag), f.Sigma)
	}
	return table.Flush()
}

type jsonFinding struct {
	FirstName     string  `json:"first_name"`
	SecondName    string  `json:"second_name"`
	FirstSamples  int     `json:"first_samples"`
	SecondSamples int     `json:"second_samples"`
	Correlation   float64 `json:"correlation"`
	StandardError float64 `json:"standard_error"`
	ScaleSeconds  float64 `json:"scale"`
	LagSeconds    float64 `json:"lag"`
	Significance  float64 `json:"significance"`
}

// WriteJSON writes a matrix, and findings whose streams index names. It writes
// the matrix row by row, since a large one takes gigabytes.
func WriteJSON(w io.Writer, m Matrix, findings []significance.Finding, names []string) error {
	var entries []jsonFinding
	for _, f := range findings {
		entries = append(entries, jsonFinding{
			names[f.First], names[f.Second], f.FirstSamples, f.SecondSamples,
			f.Correlation, f.StandardError, f.Scale.Seconds(), f.Lag.Seconds(), f.Sigma,
		})
	}
	encodedNames, err := json.Marshal(m.Names, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	encodedFindings, err := json.Marshal(entries, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, `{"names": %s, "significant": %s, "correlation": [`, encodedNames, encodedFindings)
	for row := range m.Names {
		line := out.AvailableBuffer()
		if row > 0 {
			line = append(line, ',')
		}
		line = append(line, "\n["...)
		for column := range m.Names {
			if column > 0 {
				line = append(line, ',')
			}
			if correlation := m.At(row, column); math.IsNaN(correlation) {
				line = append(line, "null"...)
			} else {
				line = strconv.AppendFloat(line, correlation, 'g', -1, 64)
			}
		}
		if _, err := out.Write(append(line, ']')); err != nil {
			return err
		}
	}
	fmt.Fprintln(out, "]}")
	return out.Flush()
}
