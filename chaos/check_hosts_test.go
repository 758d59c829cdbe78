package chaos

import "strings"

// filesNote is what the model is told when its files are older than its cells.
const filesNote = "The workspace was restored from a snapshot, without what these cells did to its files"

// checkHosts lets a cell find the workspace's tally behind the cells that ran only if it is told so. It
// counts the moves between hosts, and those on which both the counter and the tally came along.
func (a *audit) checkHosts(records []record) {
	var host string
	var counter, tally int
	for _, c := range records {
		nowTally, ran := a.trace.tallies[c.token]
		if !ran {
			continue
		}
		if nowTally > tally+1 || nowTally <= tally && !strings.Contains(c.result.Content, filesNote) {
			a.violated("%s found the tally at %d, not %d, and was told: %s", c.token, nowTally-1, tally, c.result.Content)
		}
		nowHost, nowCounter := a.trace.hosts[c.token], 0
		if counts := a.trace.counts[c.token]; len(counts) > 0 {
			nowCounter = counts[0]
		}
		if host != "" && nowHost != "" && nowHost != host {
			if a.moves++; nowCounter == counter+1 && nowTally == tally+1 {
				a.carried++
			}
		}
		host, counter, tally = nowHost, nowCounter, nowTally
	}
}
