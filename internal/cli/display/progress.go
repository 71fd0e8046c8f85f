package display

import (
	"fmt"
	"io"
	"strings"
	"time"

	"nxwriter/internal/monitor/logging"
	"nxwriter/internal/protocol/report"
)

const (
	barWidth = 20
	// plainLineInterval is the time between progress lines when the output is not a terminal.
	plainLineInterval = 5 * time.Second
	redrawInterval    = 100 * time.Millisecond

	eraseLine               = "\r\x1b[K"
	disableWrap, enableWrap = "\x1b[?7l", "\x1b[?7h"
	digitsAndPoints         = "0123456789."
)

// Progress prints a job's progress: a bar on a terminal, and otherwise a line at intervals.
// It formats each status report, and has no counter or timer that a progress bar library would replace.
type Progress struct {
	w         io.Writer
	terminal  bool
	hasWarned map[string]bool
	state     string
	printedAt time.Time
}

// NewProgress makes a Progress that writes to w.
func NewProgress(w io.Writer) *Progress {
	return &Progress{w: w, terminal: isTerminal(w), hasWarned: map[string]bool{}}
}

// Show prints a job's status. at is the time of the status on the writer's clock.
func (p *Progress) Show(job report.Job, at time.Time) {
	p.Clear()
	for _, warning := range job.Warnings {
		// Do not repeat a warning in which only the counts have changed.
		if warningKey := removeNumbers(warning); !p.hasWarned[warningKey] {
			p.hasWarned[warningKey] = true
			printWarnings(p.w, "", []string{warning})
		}
	}
	switch line := logging.Printable(formatProgress(job, at.UnixMilli())); {
	case p.terminal:
		fmt.Fprint(p.w, disableWrap, line, enableWrap)
	case job.State != p.state || at.Sub(p.printedAt) >= plainLineInterval:
		p.state, p.printedAt = job.State, at
		fmt.Fprintln(p.w, line)
	}
}

// ShowFraction prints how much of a stage is done. It may be called at any rate.
func (p *Progress) ShowFraction(stage string, fraction float64) {
	switch elapsed := time.Since(p.printedAt); {
	case p.terminal && (stage != p.state || elapsed >= redrawInterval):
		fmt.Fprint(p.w, eraseLine, formatBar(fraction, stage))
	case p.printedAt.IsZero(): // a short run prints no line
	case elapsed >= plainLineInterval:
		fmt.Fprintln(p.w, formatBar(fraction, stage))
	default:
		return
	}
	p.state, p.printedAt = stage, time.Now()
}

// Clear erases the progress bar, so that other output can follow.
func (p *Progress) Clear() {
	if p.terminal {
		fmt.Fprint(p.w, eraseLine)
	}
}

func removeNumbers(text string) string {
	words := strings.Fields(text)
	for i, word := range words {
		if strings.ContainsAny(word[:1], digitsAndPoints) {
			words[i] = ""
		}
	}
	return strings.Join(words, " ")
}

func formatProgress(job report.Job, now int64) string {
	var rate float64
	var lag, written int64
	progressTimeMs := now // the Kafka time up to which every topic has been read
	for _, topic := range job.Topics {
		rate, lag = rate+topic.BytesPerSecond, lag+topic.Lag
		if topic.Lag > 0 && topic.Messages == 0 {
			progressTimeMs = job.StartTime
		} else if topic.Lag > 0 {
			progressTimeMs = min(progressTimeMs, now-topic.KafkaLatencyMS)
		}
	}
	for _, stream := range job.Streams {
		written += stream.Written
	}
	if job.State == report.StateStarting {
		progressTimeMs = job.StartTime
	}
	line := fmt.Sprintf("%-8s  %s samples  %s  %s/s  lag %s", job.State, formatCount(written), formatSize(job.Size), formatSize(int64(rate)), formatCount(lag))
	if job.StopTime == nil {
		return fmt.Sprintf("%v  %s", roundToSeconds(max(0, now-job.StartTime)), line)
	}
	if job.State == report.StateDraining && lag == 0 {
		line += "  (awaiting late messages)"
	}
	return formatBar(float64(progressTimeMs-job.StartTime)/float64(max(1, *job.StopTime-job.StartTime)), line)
}

func formatBar(fraction float64, line string) string {
	fraction = min(max(fraction, 0), 1)
	filledCount := int(fraction * barWidth)
	return fmt.Sprintf("[%s%s] %3d%%  %s", strings.Repeat("#", filledCount), strings.Repeat(".", barWidth-filledCount), int(100*fraction), line)
}
