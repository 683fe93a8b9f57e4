package conf

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	// Comparing every wrong name with every right one would be quadratic, so a
	// file gets this many comparisons, and later mistakes no suggestion.
	maxComparisons = 200_000
	longestTypo    = 64
)

// speller suggests what a misspelt word was meant to be.
type speller struct{ comparisons int }

// suggest returns ` (did you mean "x"?)`, or nothing if no candidate is near.
func (s *speller) suggest(word string, candidates []string) string {
	if len(word) > longestTypo || s.comparisons > maxComparisons {
		return ""
	}
	s.comparisons += len(candidates)
	word = strings.ToLower(word)
	best, bestDistance := "", max(len(word)/3, min(len(word)/2, 2))+1
	for _, candidate := range candidates {
		if gap := len(candidate) - len(word); max(gap, -gap) >= bestDistance {
			continue
		}
		if d := levenshtein.ComputeDistance(word, strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return " (did you mean " + quote(best) + "?)"
}
