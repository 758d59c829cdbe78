package api

import (
	"fmt"

	"github.com/dormouse/dormouse/internal/job/limits"
)

// BatchInput runs a chain once for each row that the store has under the workflow's id, leaving out
// what has completed and would be asked in just the same way. A row's variables go over those in Vars.
type BatchInput struct {
	ChainInput
	// Concurrency is how many rows run at once. It defaults to 8, and may be 128.
	Concurrency int `json:"concurrency,omitempty"`
	// Rows are stored first, if the batch has none yet. Package starter stores any number of them
	// without passing them through Temporal.
	Rows []Vars `json:"rows,omitempty"`
}

// UnmarshalJSON reads strictly, and then validates.
func (in *BatchInput) UnmarshalJSON(data []byte) error {
	f := in.fields()
	delete(f, "claim")
	f["concurrency"] = positive(&in.Concurrency, wantCount)
	f["rows"] = objects(&in.Rows)
	if err := f.read(data, `one JSON object such as {"name": "…", "rows": [{…}, {…}]}`); err != nil {
		return err
	}
	return in.Validate()
}

// Validate reports the first value that a batch cannot use, by its JSON key.
func (in BatchInput) Validate() error {
	if in.Concurrency < 0 || in.Concurrency > limits.MaxConcurrency {
		return fmt.Errorf("concurrency: got %d, want 1 to %d", in.Concurrency, limits.MaxConcurrency)
	}
	return in.ChainInput.Validate()
}

// BatchResult is what [WorkflowBatch] returns when every row has completed. Otherwise the workflow
// fails or is cancelled, and carries this as the details of its error.
type BatchResult struct {
	ID     string `json:"id"`
	Status Status `json:"status"`
	Error  string `json:"error,omitempty"`
	Tally
}

// Tally counts a batch's rows. Those that are not counted by a status are pending.
type Tally struct {
	Rows      int   `json:"rows"`
	Running   int   `json:"running"`
	Completed int   `json:"completed"`
	Failed    int   `json:"failed"`
	Cancelled int   `json:"cancelled"`
	Usage     Usage `json:"usage"`
}
