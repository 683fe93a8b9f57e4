package main

import (
	"math"
	"slices"
)

// quantile interpolates between neighbours. It is NaN for no values, which a table shows as a gap.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	below, part := math.Modf(q * float64(len(sorted)-1))
	low, high := sorted[int(below)], sorted[min(int(below)+1, len(sorted)-1)]
	return low + part*(high-low)
}

func median(values []float64) float64 { return quantile(values, 0.5) }

// ratios divides round by round, so that a drift which both sides share cancels out.
func ratios(values, base []float64) []float64 {
	quotients := make([]float64, min(len(values), len(base)))
	for round := range quotients {
		quotients[round] = values[round] / base[round]
	}
	return quotients
}
