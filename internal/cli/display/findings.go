package display

import (
	"fmt"
	"io"
	"strings"
	"time"

	"nxwriter/internal/cli/check"
	"nxwriter/internal/cli/discover"
)

// Findings prints a structure's findings and a summary.
func Findings(w io.Writer, r *check.Result) {
	counts := map[string]int{}
	for _, f := range r.Findings {
		counts[f.Severity]++
		Line(w, "%s", r.FormatFinding(f))
	}
	Line(w, "%s: %s, %s, %s, %s of advice", r.File, formatPlural(r.Streams, "stream"),
		formatPlural(counts[check.Error], "error"), formatPlural(counts[check.Warning], "warning"), formatPlural(counts[check.Advice], "piece"))
}

// Sources prints the sampled sources as a table.
func Sources(w io.Writer, topics []discover.Topic, now time.Time) {
	var emptyTopics []string
	printTable(w, "TOPIC\tSOURCE\tSCHEMA\tMESSAGES/S\tRATE\tLAST SEEN\tTYPE", func(rows io.Writer) {
		for _, t := range topics {
			for _, s := range t.Sources {
				messages, bytes := "-", "-" // one message has no rate
				if s.MessagesPerSecond > 0 {
					messages, bytes = fmt.Sprintf("%.2f", s.MessagesPerSecond), formatSize(int64(s.BytesPerSecond))+"/s"
				}
				Line(rows, "%s\t%s\t%s\t%s\t%s\t%v ago\t%s", t.Name, s.Name, s.Schema, messages, bytes, roundToSeconds(max(0, now.UnixMilli()-s.Latest)), truncateValue(s.Type))
			}
			if len(t.Sources) == 0 && len(t.UnknownSchemas) == 0 && t.Error == "" {
				emptyTopics = append(emptyTopics, t.Name)
			}
		}
	})
	if len(emptyTopics) > 0 {
		Line(w, "no data messages on: %s", strings.Join(emptyTopics, ", "))
	}
}

// SampleNotes prints the reasons why a sample may lack sources.
func SampleNotes(w io.Writer, topics []discover.Topic) {
	for _, t := range topics {
		if t.Malformed > 0 {
			Line(w, "warning: topic %s: %d of %d messages are malformed", t.Name, t.Malformed, t.Sampled)
		}
		if text := t.DescribeUnknownSchemas(); text != "" {
			Line(w, "warning: %s", text)
		}
		if !t.Whole && t.Error == "" {
			Line(w, "note: topic %s: only the newest %s messages were read; a larger --sample may find slower sources", t.Name, formatCount(t.Sampled))
		}
	}
}
