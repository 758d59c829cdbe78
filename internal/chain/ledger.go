package chain

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// newLedger gives each task a digest of all that its result depends on: its template and schema,
// the variables that it places, and the tasks that it waits for. A completed task that has a known
// digest keeps it.
func newLedger(g graph, run store.Run, known []store.TaskLedger) []store.TaskLedger {
	ledger := make([]store.TaskLedger, len(run.Chain.Tasks))
	twins := map[string]bool{}
	for _, i := range g.order {
		task := run.Chain.Tasks[i]
		parts := []any{task.Name(), task.ResultSchema, task.Result}
		if task.Template != nil {
			template := *task.Template
			if run.Concurrency > 0 { // A batch that moves to another model keeps what its rows have paid for.
				template.Strategy, template.Model, template.Options = "", "", api.ModelOptions{}
			}
			values, _ := scope{vars: run.Vars}.values(placeholders(task.Template))
			parts = append(parts, template, values)
		}
		for _, j := range g.after[i] {
			parts = append(parts, ledger[j].Digest)
		}
		d := digest(parts)
		if known != nil && task.Status == api.StatusCompleted {
			d = known[i].Digest
		}
		for twins[d] {
			d = digest(d)
		}
		ledger[i].Digest, twins[d] = d, true
	}
	return ledger
}

func digest(value any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(value) // It all came from JSON.
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// inherit keeps what an earlier run has done of the same tasks. One that completed is not run again.
// One that did not goes on after its last tool call, so that none is made twice. Tasks are the same
// if their digests are or, in a run that is resumed, whatever has changed.
func inherit(run *store.Run, before store.Run, resumed bool) {
	for i, task := range run.Chain.Tasks {
		j := slices.IndexFunc(before.Ledger, func(l store.TaskLedger) bool { return l.Digest == run.Ledger[i].Digest })
		if resumed {
			j = i
		}
		if j < 0 || j >= min(len(before.Ledger), len(before.Chain.Tasks)) {
			continue
		}
		old, replies := before.Chain.Tasks[j], before.Ledger[j].Replies
		switch {
		case task.Status == api.StatusCompleted:
		case old.Status == api.StatusCompleted:
			run.Chain.Tasks[i] = withOutcome(task, old)
		default:
			run.Chain.Tasks[i].Usage, run.Chain.Tasks[i].LatencyMS = old.Usage, old.LatencyMS
			for len(replies) > 0 && replies[len(replies)-1].Rejected != "" {
				replies = replies[:len(replies)-1]
			}
		}
		run.Ledger[i].Replies, run.Ledger[i].Granted = replies, len(replies)
	}
	sum(&run.Chain)
}
