package eval

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/react/dataset"
)

// Trial is one model's runs on some records.
type Trial struct {
	// Model is how lines and reports name it. It defaults to the name in the settings.
	Model string
	Cases []*Case
}

// Case is a record, and the run that answers it.
type Case struct {
	Record dataset.Record
	Input  api.ReActInput
	// Run is the run's id: a digest of all that decides its result. That is the whole of resuming. A
	// run with this id is this case's, and a change to anything asks for another.
	Run string
	// Result is nil until the run has come to its end.
	Result *api.ReActResult
	// Failure is why the provider or the engine gave no result. It is no miss of the model's.
	Failure error
	// FailedBefore means that an earlier command met such a failure.
	FailedBefore bool

	trial *Trial
}

// NewTrial plans a run for each record. Settings has all but the query. World stands for what the
// names in settings refer to today, such as an adapter's files.
func NewTrial(records []dataset.Record, settings api.ReActInput, world string) (*Trial, error) {
	t := &Trial{Model: settings.Model}
	seen := map[string]int{}
	for _, record := range records {
		in := settings
		in.Query, in.SystemPrompt, in.Purpose = record.Query, cmp.Or(in.SystemPrompt, record.SystemPrompt), defaults.EvalPurpose
		if err := in.Validate(); err != nil {
			return nil, fmt.Errorf("record %s: %w", record.Name(), err)
		}
		asked, err := json.Marshal(in)
		if err != nil {
			return nil, err
		}
		// A repeat gets a run of its own. Places are left out, so that a new record moves no other.
		seen[string(asked)]++
		sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s", asked, seen[string(asked)], world))
		t.Cases = append(t.Cases, &Case{Record: record, Input: in, Run: defaults.EvalPurpose + "-" + hex.EncodeToString(sum[:12]), trial: t})
	}
	return t, nil
}

// Score is for a case that has a result.
func (c *Case) Score() Score { return score(c.Record, *c.Result) }

// Summary sums up the cases that have a result.
func (t *Trial) Summary() Summary {
	var scores []Score
	for _, c := range t.Cases {
		if c.Result != nil {
			scores = append(scores, c.Score())
		}
	}
	return Summarise(scores)
}

// Tally counts the cases as rows. One with a result is completed, whether or not the model answered.
func (t *Trial) Tally() api.Tally {
	tally := api.Tally{Rows: len(t.Cases)}
	for _, c := range t.Cases {
		switch {
		case c.Result != nil:
			tally.Completed++
		case c.Failure != nil:
			tally.Failed++
		}
	}
	return tally
}

// Digest stands for all the trial's runs, and for what they are held to.
func (t *Trial) Digest() string {
	hash := sha256.New()
	for _, c := range t.Cases {
		fmt.Fprintf(hash, "%s %q %q\n", c.Run, c.Record.Tool(), c.Record.Answer)
	}
	return hex.EncodeToString(hash.Sum(nil))
}
