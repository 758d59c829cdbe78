package main

import (
	"fmt"
	"io"
	"math"
)

// writeTargets holds the medians against the project's targets. It leaves out those that were not measured.
func (r *results) writeTargets(w io.Writer) {
	median := func(row *contender, column string) float64 {
		if found := r.figures[cell{row, column}]; len(found) > 0 {
			return found.Median()
		}
		return math.NaN()
	}
	against := func(other *contender, column string) float64 { return median(dormouse, column) / median(other, column) }
	judge := func(what string, value float64, bound string, target float64) {
		if math.IsNaN(value) {
			return
		}
		verdict := "met"
		if bound == "at most" && value > target || bound == "at least" && value < target {
			verdict = "MISSED"
		}
		writeRow(w, []string{what, fmt.Sprintf("%.2f", value), fmt.Sprint(bound, " ", target), verdict})
	}

	writeHead(w, []string{"measure", "result", "target", ""})
	for _, step := range []int{10, 100, 500} {
		judge(fmt.Sprintf("step %d, times the floor's", step), against(floor, stepColumn(step)), "at most", 1.25)
	}
	judge("step 100, times faster than "+onEngine.name, 1/against(onEngine, stepColumn(100)), "at least", 3)
	judge("500 steps, times faster than "+langGraph.name, 1/against(langGraph, runColumn), "at least", 5)
	for _, peer := range []*contender{onEngine, onStartDev, onDBOS} {
		judge("500 steps, times faster than "+peer.name, 1/against(peer, runColumn), "at least", 1)
	}
	judge("500 steps, MB stored", median(dormouse, sizeColumn), "at most", 10)
	judge("step 10, times "+langGraph.name+"'s", against(langGraph, stepColumn(10)), "at most", 1)
	judge("step 10,000, times step 10, compacting", median(compacting, stepColumn(10_000))/median(compacting, stepColumn(10)), "at most", 1.1)
	judge("100 agents, share of the floor's rate", against(floor, crowdColumn), "at least", 0.8)
	judge(wakeColumn, median(dormouse, wakeColumn), "at most", 50)
}
