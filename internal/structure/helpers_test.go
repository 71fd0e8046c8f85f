package structure

import (
	"fmt"
	"strings"
	"testing"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

func documentOf(nodes ...string) string { return `{"children":[` + strings.Join(nodes, ",") + `]}` }

func groupOf(name string, nodes ...string) string {
	return fmt.Sprintf(`{"type":"group","name":%q,"children":[%s]}`, name, strings.Join(nodes, ","))
}

func datasetOf(name, config string) string {
	return fmt.Sprintf(`{"module":"dataset","config":{"name":%q,%s}}`, name, config)
}

func linkOf(name, target string) string {
	return fmt.Sprintf(`{"module":"link","config":{"name":%q,"source":%q}}`, name, target)
}

// streamOf takes further keys of the config, each with a comma before it.
func streamOf(module, config string) string {
	return fmt.Sprintf(`{"module":%q,"config":{"topic":"t","source":"s"%s}}`, module, config)
}

// parseExpecting requires that the problems above Advice are none, or one that contains expected.
func parseExpecting(t *testing.T, document string, severity Severity, expected string) *Structure {
	t.Helper()
	s := Parse([]byte(document))
	var aboveAdvice []Problem
	for _, problem := range s.Problems {
		if problem.Severity > Advice {
			aboveAdvice = append(aboveAdvice, problem)
		}
	}
	if expected == "" && len(aboveAdvice) > 0 ||
		expected != "" && (len(aboveAdvice) != 1 || aboveAdvice[0].Severity != severity || !strings.Contains(aboveAdvice[0].Error(), expected)) {
		t.Fatalf("%.300s\ngot  %#v\nexpected severity %d: %s", document, aboveAdvice, severity, expected)
	}
	return s
}

func parseValid(t *testing.T, nodes ...string) *Group {
	t.Helper()
	return parseExpecting(t, documentOf(nodes...), Advice, "").Root
}

func assertEqual(t *testing.T, actual, expected string) {
	t.Helper()
	if actual != expected {
		t.Errorf("got  %s\nexpected %s", actual, expected)
	}
}

func formatArray(a ndarray.Array) string {
	if a.Width > 0 {
		return fmt.Sprintf("string%d%v%q", a.Width, a.Shape, a.Text)
	}
	if a.Type == ndarray.Text {
		return fmt.Sprintf("string%v%q", a.Shape, a.Text)
	}
	numbers := make([]ndarray.Number, a.Len())
	for i := range numbers {
		numbers[i] = a.At(i)
	}
	return fmt.Sprintf("%s%v%v", a.Type, a.Shape, numbers)
}

func formatEach[T any](items []T, format func(T) string) string {
	formatted := make([]string, len(items))
	for i, item := range items {
		formatted[i] = format(item)
	}
	return strings.Join(formatted, "; ")
}

func formatAttributes(attributes []ndarray.Attribute) string {
	return formatEach(attributes, func(a ndarray.Attribute) string { return a.Name + "=" + formatArray(a.Value) })
}

func formatDatasets(datasets []*Dataset) string {
	return formatEach(datasets, func(d *Dataset) string {
		return strings.TrimSpace(d.Name + " " + formatArray(d.Value) + " " + formatAttributes(d.Attributes))
	})
}

// formatColumns marks a shape that is left to the data with "?".
func formatColumns(columns []schemas.Column) string {
	return formatEach(columns, func(c schemas.Column) string {
		shape := "?"
		if c.Shaped {
			shape = fmt.Sprint(c.Shape)
		}
		return strings.TrimSpace(fmt.Sprintf("%s %s%s %s", c.Name, c.Type, shape, formatAttributes(c.Attributes)))
	})
}
