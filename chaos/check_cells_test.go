package chaos

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/store"
)

// trace is what a session's cells wrote to their file, by token.
type trace struct {
	// counts holds the counter's value at each run of a cell.
	counts map[string][]int
	// receipts holds what a cell was told of each message that it sent, and answers of each call.
	receipts, answers map[string][]string
	// In a cluster, hosts holds where a cell ran, and tallies the size that it gave a file in its workspace.
	hosts   map[string]string
	tallies map[string]int
}

func (r *rig) tracePath(workspace string) string {
	if r.config.Witness != "" {
		return filepath.Join(r.config.Witness, workspace)
	}
	return filepath.Join(r.config.DataDir, "workspaces", workspace, traceFile)
}

func (r *rig) readTrace(workspace string) trace {
	text, err := os.ReadFile(r.tracePath(workspace))
	if !errors.Is(err, fs.ErrNotExist) {
		require.NoError(r, err)
	}
	t := trace{
		counts: map[string][]int{}, receipts: map[string][]string{}, answers: map[string][]string{},
		hosts: map[string]string{}, tallies: map[string]int{},
	}
	for line := range strings.Lines(string(text)) {
		var what, token, value string
		_, err := fmt.Sscan(line, &what, &token, &value)
		require.NoError(r, err, "the line %q of workspace %s", line, workspace)
		switch what {
		case "said":
			t.receipts[token] = append(t.receipts[token], value)
		case "called":
			t.answers[token] = append(t.answers[token], value)
		case "on":
			t.hosts[token] = value
		case "tally":
			t.tallies[token], err = strconv.Atoi(value)
			require.NoError(r, err, "the line %q of workspace %s", line, workspace)
		default:
			count, err := strconv.Atoi(value)
			require.NoError(r, err, "the line %q of workspace %s", line, workspace)
			t.counts[token] = append(t.counts[token], count)
		}
	}
	return t
}

// fate is what the model was told became of a cell.
type fate string

const (
	ran     fate = "ran"
	unknown fate = "is UNKNOWN"
	stopped fate = "was stopped"
	notRun  fate = "did not run"
	starved fate = "failed for want of space"
)

const outranBudget = "the cell outran its budget"

func (a *audit) fateOf(c record) fate {
	switch text := c.result.Content; {
	case c.result.Status == store.ResultCompleted, c.result.Status == store.ResultYielded:
		return ran
	case c.result.Status == store.ResultUnknown:
		return unknown
	case c.result.Status == store.ResultSkipped:
		return notRun
	case c.result.Status == store.ResultInterrupted && a.ends != ends{}:
		if strings.Contains(text, "the cell did not run") {
			return notRun
		}
		return stopped
	case a.hasty && strings.Contains(text, outranBudget):
		return stopped
	case strings.Contains(text, "\nExecution failed: "):
		if len(a.deaths) == 0 && !a.diskFilled {
			a.violated("%s could not start, and no kernel was killed: %s", c.token, text)
		}
		return notRun
	case a.diskFilled && strings.Contains(text, "No space left on device"):
		return starved
	default:
		a.violated("%s has no reason to end as it did: %s", c.token, text)
		return ran
	}
}

func (a *audit) checkCells(records []record) {
	counter, unsure, warned := 0, false, false
	for _, c := range records {
		fate, counts := a.fateOf(c), a.trace.counts[c.token]
		delete(a.trace.counts, c.token)
		a.cells[fate]++
		if runs := len(counts); runs > 1 || runs == 0 && fate == ran || runs == 1 && fate == notRun {
			a.violated("%s ran %d times, and the model was told that it %s", c.token, runs, fate)
		}
		if fate == unknown {
			a.checkUnknown(c)
		}
		a.checkSpeech(c, fate)
		a.checkCall(c, fate)
		warned = warned || lossNote.MatchString(c.result.Content) // A cell with the note may be stopped before it counts.
		for _, count := range counts {
			if !unsure || count != counter { // A cell can be stopped between writing the count and keeping it.
				a.checkCounter(c, counter, count, warned)
			}
			counter, unsure, warned = count, fate == stopped, false
		}
	}
	if len(a.trace.counts) > 0 {
		a.violated("cells ran that the transcript does not have: %v", a.trace.counts)
	}
}

// checkUnknown wants a kill to blame: of the cell's own kernel, not before the cell was due, and
// not blamed already.
func (a *audit) checkUnknown(c record) {
	i := slices.IndexFunc(a.deaths, func(d death) bool {
		return d.kernel == c.result.Kernel && !d.blamed && !d.seen.Before(c.due)
	})
	if i < 0 {
		a.violated("%s is UNKNOWN, and its kernel %s was not killed then: %s", c.token, c.result.Kernel, c.result.Content)
		return
	}
	a.deaths[i].blamed = true
}

// checkSpeech wants a message once if its cell heard that it was taken, and never twice. One that
// review would confirm must be held if the cell is UNKNOWN.
func (a *audit) checkSpeech(c record, fate fate) {
	least, most := len(a.trace.receipts[c.token]), 0
	if c.review != "" && fate != notRun {
		most = 1
	}
	if fate == ran {
		least = most
	}
	if n := len(c.speech); n < least || n > most {
		a.violated("%s %s, and has %d messages, not %d to %d", c.token, fate, n, least, most)
	}
	for _, speech := range c.speech {
		want := c.review
		if fate == unknown && want == store.SpeechConfirmed {
			want = store.SpeechHeld
		}
		a.messages[want]++
		if speech.Status != want || speech.Text != c.message() {
			a.violated("%s %s, and its speech is %+v", c.token, fate, speech)
		}
	}
}

var lossNote = regexp.MustCompile(`\nNote: .*variables.* gone`)

// checkCounter lets a cell find the counter behind the cells that ran only if the model has been told so
// since the last of them.
func (a *audit) checkCounter(c record, before, count int, warned bool) {
	switch {
	case count > before+1:
		a.violated("%s took the counter from %d to %d", c.token, before, count)
	case count <= before:
		a.setbacks++
		if !warned {
			a.violated("%s found the counter at %d, not %d, and had no note: %s", c.token, count-1, before, c.result.Content)
		}
	}
}
