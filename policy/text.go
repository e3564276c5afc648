package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

func sortedSet[T cmp.Ordered](items []T) []T {
	slices.Sort(items)
	return slices.Compact(items)
}

// fold gives one spelling to all the texts that some upstream takes for the same:
// by Unicode folding, as Go does, or by changing case, as Java does.
func fold(text string) string {
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, text)
}

// matchPieces reports whether text is the pieces in order, with anything between them.
func matchPieces(pieces []string, text string) bool {
	if len(pieces) == 1 {
		return text == pieces[0]
	}
	text, found := strings.CutPrefix(text, pieces[0])
	for _, piece := range pieces[1 : len(pieces)-1] {
		if found {
			_, text, found = strings.Cut(text, piece)
		}
	}
	return found && strings.HasSuffix(text, pieces[len(pieces)-1])
}

// matchAny reports whether text fits one of the patterns, where * is any run of characters.
func matchAny(patterns []string, text string, loose bool) bool {
	if loose {
		text = fold(strings.TrimSpace(text))
	}
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if loose {
			pattern = fold(strings.TrimSpace(pattern))
		}
		return pattern == text || strings.Contains(pattern, "*") && matchPieces(strings.Split(pattern, "*"), text)
	})
}

func printable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar })
}

// suggest names the likeliest of the choices, or else all of them.
func suggest(word string, choices []string) string {
	best, least := "", min(3, len(word)/2+1)
	for _, choice := range choices {
		if len(word) > 64 {
			break
		}
		if d := distance(fold(word), fold(choice)); d < least {
			best, least = choice, d
		}
	}
	if best != "" {
		return didYouMean(best)
	}
	return "use one of " + strings.Join(choices, ", ")
}

func didYouMean(word string) string { return fmt.Sprintf("did you mean %q?", word) }

// distance counts the insertions, deletions and replacements between two words.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
