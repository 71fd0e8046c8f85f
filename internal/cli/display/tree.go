package display

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"nxwriter/internal/cli/inspect"
	"nxwriter/internal/ndarray"
)

const maxValueLength = 60

// Tree prints a file's groups and datasets. Unless all is set it omits
// attributes, and gives a log or an event list one line.
func Tree(w io.Writer, f inspect.File, all bool) {
	Line(w, "%s", f.Path)
	printChildren(w, f.Root, "", all)
	fmt.Fprintln(w)
}

// File prints a file's tree, and its report.
func File(w io.Writer, f inspect.File, all bool) {
	Tree(w, f, all)
	for _, path := range f.MissingDataFiles {
		Line(w, "MISSING data file %s: its rows read as zeros.", path)
	}
	switch {
	case f.Unfinished && !f.Closed:
		Line(w, "UNFINISHED: the file's writer was killed, so it may lack data (see nxwriter recover).")
	case f.Unfinished:
		Line(w, "UNFINISHED: the file has no report, as its job has not run to its end, so it may lack data.")
	case !f.Closed:
		Line(w, "The file is open: it is being written, or its writer was killed (see nxwriter recover).")
	case f.Report == nil:
		Line(w, "The file has no report: it is a template or another program's file.")
	default:
		r := *f.Report
		r.Path, r.Size = f.Path, f.Size
		if r.OK && len(f.MissingDataFiles) > 0 {
			r.OK, r.Message = false, formatPlural(len(f.MissingDataFiles), "missing data file")
		}
		Line(w, "job %s, %s", r.JobID, formatWindow(r.StartTime, r.StopTime))
		printStreams(w, r.Streams)
		Finished(w, r)
		if f.SupersededBy != "" {
			Line(w, "SUPERSEDED by %s: more data reached Kafka after this file was closed.", f.SupersededBy)
		}
	}
}

func printChildren(w io.Writer, node *inspect.Node, indent string, all bool) {
	children := node.Children
	if all {
		childIndent := "  "
		if len(children) > 0 {
			childIndent = "│ "
		}
		for _, name := range slices.Sorted(maps.Keys(node.Attributes)) {
			Line(w, "%s%s@%s = %s", indent, childIndent, name, truncateValue(node.Attributes[name]))
		}
	} else if findMainDataset(node) != nil {
		children = slices.DeleteFunc(slices.Clone(children), func(child *inspect.Node) bool { return child.Kind != inspect.Group })
	}
	for i, child := range children {
		branchPrefix, childIndent := "├─ ", "│  "
		if i == len(children)-1 {
			branchPrefix, childIndent = "└─ ", "   "
		}
		Line(w, "%s", strings.TrimRight(indent+branchPrefix+child.Name+"  "+describeNode(child, all), " "))
		printChildren(w, child, indent+childIndent, all)
	}
}

// findMainDataset returns the dataset that represents an NXlog or NXevent_data, and nil for other nodes.
func findMainDataset(group *inspect.Node) *inspect.Node {
	if class := group.Attributes["NX_class"]; class != "NXlog" && class != "NXevent_data" {
		return nil
	}
	for _, name := range []string{"value", "event_id", "time"} {
		if i := slices.IndexFunc(group.Children, func(child *inspect.Node) bool { return child.Name == name }); i >= 0 {
			return group.Children[i]
		}
	}
	return nil
}

func describeNode(node *inspect.Node, all bool) string {
	switch {
	case node.Error != "":
		return "UNREADABLE: " + node.Error
	case node.Kind == inspect.Link && node.Target == "":
		return "→ (soft or external link)"
	case node.Kind == inspect.Link:
		return "→ " + node.Target
	case node.Kind == inspect.Dataset:
		return describeDataset(node)
	}
	text := node.Attributes["NX_class"]
	if main := findMainDataset(node); main != nil && !all {
		text += "  " + main.Name + " " + describeNode(main, all)
	}
	if module := node.Attributes["writer_module"]; module != "" && !all {
		text += "  ← " + module
	}
	return text
}

func describeDataset(node *inspect.Node) string {
	text := node.Type + ndarray.ShapeSuffix(node.Shape)
	if node.Value != "" {
		text += " = " + truncateValue(node.Value)
	}
	return strings.TrimSpace(text + " " + node.Attributes["units"])
}

func truncateValue(text string) string {
	if short := fmt.Sprintf("%.*s", maxValueLength, text); short != text {
		return short + "…"
	}
	return text
}
