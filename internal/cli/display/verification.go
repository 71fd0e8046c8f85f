package display

import (
	"io"
	"strings"

	"nxwriter/internal/cli/verify"
)

// Verification prints each problem, what was not checked, and a summary.
func Verification(w io.Writer, result verify.Result) {
	for _, problem := range result.Problems {
		Line(w, "%s %s: %s", strings.ToUpper(string(problem.Kind)), strings.TrimSpace(problem.File+" "+problem.Dataset), problem.Message)
	}
	for _, text := range result.Unchecked {
		Line(w, "NOT CHECKED: %s", text)
	}
	details := []string{
		formatPlural(result.FileCount, "file"), formatPlural(result.DatasetCount, "dataset"),
		formatSize(result.ReadBytes) + " read", formatPlural(result.ChecksumCount, "matching checksum"),
	}
	if result.KafkaSampleCount != nil {
		details = append(details, formatPlural(int(*result.KafkaSampleCount), "sample")+" compared with Kafka")
	}
	outcome := "verified"
	if !result.OK {
		outcome = "FAILED with " + formatPlural(len(result.Problems), "problem")
	} else if len(result.Unchecked) > 0 {
		outcome = "no problem in what could be checked"
	}
	Line(w, "%s: %s (%s)", result.Path, outcome, strings.Join(details, ", "))
}
