package harness

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

// Samples are the results of one measurement's rounds.
type Samples []float64

// Milliseconds is the unit in which times are sampled.
func Milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Add appends a time.
func (s *Samples) Add(d time.Duration) { *s = append(*s, Milliseconds(d)) }

// Median is the middle sample, or the greater of the middle two.
func (s Samples) Median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

// Sum adds the samples up.
func (s Samples) Sum() (total float64) {
	for _, value := range s {
		total += value
	}
	return total
}

// String gives the median and the range, short enough for a table.
func (s Samples) String() string {
	switch len(s) {
	case 0:
		return ""
	case 1:
		return figure(s[0])
	default:
		return fmt.Sprintf("%s (%s–%s)", figure(s.Median()), figure(slices.Min(s)), figure(slices.Max(s)))
	}
}

func figure(value float64) string {
	if value < 10 {
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	return strconv.FormatFloat(value, 'f', 0, 64)
}

// Report prints one line. A target of 0 is none.
func (s Samples) Report(what, unit string, target float64) {
	line := fmt.Sprintf("%-52s %8.2f %-2s (%.2f to %.2f)", what, s.Median(), unit, slices.Min(s), slices.Max(s))
	switch {
	case target == 0:
	case s.Median() <= target:
		line += fmt.Sprintf("  within the target of %g", target)
	default:
		line += fmt.Sprintf("  MISSES the target of %g", target)
	}
	fmt.Println(line)
}
