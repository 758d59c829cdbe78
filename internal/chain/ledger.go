package chain

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// requestDigest stands for what a task asks, and for whom, whichever model it asks.
func requestDigest(task api.Task, messages []llm.Message, context api.Context) string {
	parts := []any{task.Name(), messages, task.Template.MCPTools}
	if !context.IsEmpty() {
		parts = append(parts, context.Values())
	}
	return digest(parts)
}

func digest(value any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(value) // It all came from JSON.
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// resume keeps all that a run has done, whatever has changed since.
func resume(run *store.Run, before store.Run) {
	for i := range min(len(run.Ledger), len(before.Ledger), len(before.Chain.Tasks)) {
		adopt(run, i, before.Chain.Tasks[i], before.Ledger[i])
	}
}

// inherit keeps what an earlier run has done of each task whose request has not changed. If the earlier task j
// has a result, stands decides whether the new task may keep it. A row must be given as [whole] returns it.
// The result says which of the earlier tasks were kept.
func (r *Runner) inherit(run *store.Run, before store.Run, stands func(task api.Task, j int) bool) (kept []bool) {
	tasks := run.Chain.Tasks
	kept = make([]bool, len(before.Ledger))
	g, err := newGraph(tasks)
	if err != nil || len(before.Ledger) != len(before.Chain.Tasks) {
		return kept
	}
	unused := slices.Clone(before.Ledger)
	for _, i := range g.order {
		if len(unused) == 0 || tasks[i].Template == nil || slices.ContainsFunc(g.after[i], func(j int) bool { return tasks[j].Status != api.StatusCompleted }) {
			continue
		}
		_, messages, err := r.render(g, *run, i)
		asks := requestDigest(tasks[i], messages, run.Context)
		j := slices.IndexFunc(unused, func(l store.TaskLedger) bool { return l.Digest == asks })
		if err != nil || j < 0 {
			continue
		}
		if old := before.Chain.Tasks[j]; old.Status != api.StatusCompleted || stands(tasks[i], j) {
			adopt(run, i, old, before.Ledger[j])
			unused[j].Digest = ""
			kept[j] = true
		}
	}
	return kept
}

// adopt gives task i what was done of old. If that completed it is not run again. If not, it goes
// on after its last tool call, so that none is made twice.
func adopt(run *store.Run, i int, old api.Task, ledger store.TaskLedger) {
	task, replies := &run.Chain.Tasks[i], ledger.Replies
	switch {
	case task.Status == api.StatusCompleted:
	case old.Status == api.StatusCompleted:
		*task = withOutcome(*task, old)
	default:
		task.Usage, task.LatencyMS = old.Usage, old.LatencyMS
		for len(replies) > 0 && replies[len(replies)-1].Rejected != "" {
			replies = replies[:len(replies)-1]
		}
	}
	run.Ledger[i] = store.TaskLedger{Digest: ledger.Digest, Settings: ledger.Settings, Replies: replies, Granted: len(replies), Asking: ledger.Asking, Unreported: ledger.Unreported}
	sum(&run.Chain)
}

// finished returns the positions of the tasks that have nothing left to do.
func finished(run store.Run) (done []int) {
	for i, task := range run.Chain.Tasks {
		if task.Status == api.StatusCompleted && !run.Ledger[i].Unreported {
			done = append(done, i)
		}
	}
	return done
}
