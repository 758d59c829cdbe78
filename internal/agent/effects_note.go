package agent

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/store"
)

// How much an observation says of a cell's calls.
const (
	// maxListedCalls is how many of the latest get a line each. Earlier ones that were seen to end are counted.
	maxListedCalls = 100
	// maxShownValues is how many of the latest show their value, if the cell may not have got to use it.
	maxShownValues = 5
	maxShownBytes  = 300
	maxAsides      = 10
)

// callsNote tells the model of each call with effects that a cell made, or may have made.
func callsNote(calls []store.HostCall, cutShort bool) string {
	var lines []string
	counted := map[string]int{}
	for i, call := range calls {
		later := len(calls) - 1 - i
		if later >= maxListedCalls && call.Status != store.CallUnknown {
			counted[call.Name+": "+string(call.Status)]++
			continue
		}
		line := call.Name
		if call.FollowUp == "" { // A child is known by its handle.
			line += " " + shorten(call.Arguments, maxShownBytes)
		}
		line += ": " + describeEnd(call)
		if call.Status == store.CallCompleted && cutShort && later < maxShownValues {
			line += ", and returned " + shorten(call.Result, job.SmallPreviewBytes)
		}
		lines = append(lines, line)
	}
	var earlier []string
	for _, key := range slices.Sorted(maps.Keys(counted)) {
		earlier = append(earlier, fmt.Sprintf("%d earlier calls of %s", counted[key], key))
	}
	return "The cell made these calls with effects. What they did stays done:\n- " + strings.Join(append(earlier, lines...), "\n- ")
}

func describeEnd(call store.HostCall) string {
	switch call.Status {
	case store.CallError:
		return "failed: " + shorten(call.Result, maxShownBytes)
	case store.CallUnknown:
		return "outcome UNKNOWN: " + shorten(call.Result, maxShownBytes) + ". It may or may not have taken effect, so do not repeat it."
	case store.CallStarted:
		return "started as " + call.FollowUp
	}
	var status int // A service's call completes whatever it answers, and its value begins so.
	if _, err := fmt.Sscanf(call.Result, `{"status":%d,"ok":`, &status); err == nil {
		return fmt.Sprintf("%s with status %d", call.Status, status)
	}
	return string(call.Status)
}

func shorten(text string, limit int) string {
	return strings.ReplaceAll(job.Clip(text, limit), "\n", " ")
}

// fewAsides keeps a loop over one tool from flooding the observation with its texts.
func fewAsides(asides []string) []string {
	asides = slices.Compact(asides)
	if len(asides) <= maxAsides {
		return asides
	}
	more := fmt.Sprintf("%d more calls gave a text beside their value. To read those, make at most %d such calls in a cell.", len(asides)-maxAsides, maxAsides)
	return append(asides[:maxAsides], more)
}
