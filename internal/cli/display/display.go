// Package display formats the commands' human-readable output. Every name and
// message passes through logging.Printable, which escapes control characters.
package display

import (
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-isatty"

	"nxwriter/internal/monitor/logging"
)

// Line prints one line, escaping control characters in the string arguments.
func Line(w io.Writer, format string, args ...any) {
	for i, arg := range args {
		if reflect.ValueOf(arg).Kind() == reflect.String {
			args[i] = logging.Printable(fmt.Sprint(arg))
		}
	}
	fmt.Fprintf(w, format+"\n", args...)
}

// printTable aligns the rows that fill writes, under a header of tab-separated titles.
func printTable(w io.Writer, header string, fill func(rows io.Writer)) {
	var text strings.Builder
	rows := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(rows, header)
	fill(rows)
	rows.Flush()
	for line := range strings.Lines(text.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && isatty.IsTerminal(file.Fd()) && os.Getenv("TERM") != "dumb"
}

func formatSize(bytes int64) string { return humanize.Bytes(uint64(max(0, bytes))) }

func formatCount(n int64) string { return humanize.Comma(n) }

func formatPlural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return formatCount(int64(n)) + " " + noun
}

// formatTime uses RFC 3339, which the time flags accept.
func formatTime(ms int64) string { return time.UnixMilli(ms).Format(time.RFC3339) }

func roundToSeconds(ms int64) time.Duration {
	return (time.Duration(ms) * time.Millisecond).Round(time.Second)
}

func formatWindow(start int64, stop *int64) string {
	if stop == nil {
		return "from " + formatTime(start) + " until stopped"
	}
	return "from " + formatTime(start) + " to " + formatTime(*stop)
}

func printWarnings(w io.Writer, indent string, texts []string) {
	for _, text := range texts {
		Line(w, "%swarning: %s", indent, text)
	}
}
