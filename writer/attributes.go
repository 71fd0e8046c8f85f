package writer

import (
	"encoding/binary"
	"slices"
	"time"

	"nxwriter/internal/ndarray"
)

// fixedText returns an attribute of fixed-length text, which live readers can read.
func fixedText(name, value string) ndarray.Attribute {
	return ndarray.Attribute{Name: name, Value: ndarray.Array{Type: ndarray.Text, Width: len(value), Text: []string{value}}}
}

func textList(name string, texts []string) ndarray.Attribute {
	return ndarray.Attribute{Name: name, Value: ndarray.Array{Type: ndarray.Text, Shape: []int{len(texts)}, Text: texts}}
}

func integerList(name string, values []int) ndarray.Attribute {
	return ndarray.Attribute{Name: name, Value: ndarray.Array{Type: ndarray.Int64, Shape: []int{len(values)}, Data: encodeInt64(values...)}}
}

func encodeInt64(values ...int) (data []byte) {
	for _, value := range values {
		data = binary.LittleEndian.AppendUint64(data, uint64(value))
	}
	return data
}

func formatTimeNs(timeNs int64) string { return formatTime(time.Unix(0, timeNs)) }

func findAttribute(attributes []ndarray.Attribute, name string) int {
	return slices.IndexFunc(attributes, func(a ndarray.Attribute) bool { return a.Name == name })
}

// textsOf returns nil if the attribute is absent or numeric.
func textsOf(attributes []ndarray.Attribute, name string) []string {
	if i := findAttribute(attributes, name); i >= 0 {
		return attributes[i].Value.Text
	}
	return nil
}

// textOf returns "" unless the attribute is a single text.
func textOf(attributes []ndarray.Attribute, name string) string {
	if texts := textsOf(attributes, name); len(texts) == 1 {
		return texts[0]
	}
	return ""
}

// mergeAttributes returns primary, plus those of fallback that it lacks or has as empty text.
func mergeAttributes(primary, fallback []ndarray.Attribute) []ndarray.Attribute {
	mergedAttributes := slices.Clone(primary)
	for _, attribute := range fallback {
		if i := findAttribute(mergedAttributes, attribute.Name); i < 0 {
			mergedAttributes = append(mergedAttributes, attribute)
		} else if slices.Equal(mergedAttributes[i].Value.Text, []string{""}) {
			mergedAttributes[i] = attribute
		}
	}
	return mergedAttributes
}
