package jsondoc

import (
	"strconv"
	"strings"
)

const maxQuoteBytes = 200

// Quote escapes and truncates user-supplied text for an error message.
func Quote(text string) string {
	if len(text) > maxQuoteBytes {
		return strconv.Quote(strings.ToValidUTF8(text[:maxQuoteBytes], "")) + "…"
	}
	return strconv.Quote(text)
}

// Suggest returns `; did you mean "x"?` for the known word that a mistyped
// one is closest to, or nothing if none is close.
func Suggest(word string, knownKeys []string) string {
	if len(word) > maxQuoteBytes {
		return ""
	}
	suggestion, minDistance := "", 2+len(word)/5
	for _, candidate := range knownKeys {
		if edits := editDistance(strings.ToLower(word), strings.ToLower(candidate)); edits < minDistance {
			suggestion, minDistance = "; did you mean "+strconv.Quote(candidate)+"?", edits
		}
	}
	return suggestion
}

// editDistance counts the insertions, deletions, substitutions and transpositions that turn a into b.
// The Levenshtein distance would count a transposition, the most common typo, as two edits.
func editDistance(a, b string) int {
	edits := make([][]int, len(a)+1)
	for i := range edits {
		edits[i] = make([]int, len(b)+1)
		for j := range edits[i] {
			switch {
			case i == 0 || j == 0:
				edits[i][j] = i + j
			case a[i-1] == b[j-1]:
				edits[i][j] = edits[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				edits[i][j] = 1 + min(edits[i-1][j], edits[i][j-1], edits[i-2][j-2])
			default:
				edits[i][j] = 1 + min(edits[i-1][j], edits[i][j-1], edits[i-1][j-1])
			}
		}
	}
	return edits[len(a)][len(b)]
}
