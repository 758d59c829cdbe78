package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job/limits"
)

// StatusPending is a chain or a task that has yet to start. Their other statuses are running,
// completed, failed and cancelled.
const StatusPending Status = "pending"

const (
	maxAttempts = 20
	maxTasks    = 500
)

// Chain is a list of up to 500 tasks. It is both what a chain file holds and what [WorkflowChain] returns, so
// a result can be run again. A run that fails or is cancelled carries it as the details of its error.
type Chain struct {
	// ID is the run's. It is set in a result, as are Error, Output, Usage, LatencyMS and Truncated.
	ID          string `json:"id,omitempty"`
	Name        string `json:"name"`
	Description string `json:"description"`
	// Priority orders pending chains, the highest first.
	Priority int    `json:"priority"`
	Status   Status `json:"status,omitempty"`
	Error    string `json:"error,omitempty"`
	// Output is the last task's result: its JSON value if the task is typed, and else a string.
	Output    json.RawMessage `json:"output,omitempty"`
	Usage     Usage           `json:"usage,omitzero"`
	LatencyMS float64         `json:"latency_ms,omitempty"`
	// Truncated means that this copy was cut to fit Temporal's history. The store has it whole.
	Truncated bool   `json:"truncated,omitempty"`
	Tasks     []Task `json:"tasks"`
}

// Task is one request to a model, and its result.
type Task struct {
	// ID tells apart two tasks of one template.
	ID           string `json:"id,omitempty"`
	TemplateName string `json:"template_name"`
	// Priority orders a chain's tasks, the highest first. It defaults to the template's.
	Priority *int `json:"priority,omitempty"`
	// Needs names tasks by id or template. With it, the task starts as soon as those are done, and so
	// at once if it is empty. If it is nil, the task waits for all that come before it.
	Needs []string `json:"needs,omitzero"`
	// ResultSchema is the JSON Schema of the result. A Pydantic class can stand for it.
	ResultSchema     json.RawMessage `json:"result_schema,omitempty"`
	ResultModuleName string          `json:"result_module_name,omitempty"`
	ResultClassName  string          `json:"result_class_name,omitempty"`
	// ResultValidators stands for the code of the class's validators, and is empty if it has none.
	// ResultClassKey lets a worker on the same data folder import the class that a chain file named.
	// Reading the file, or starting the run, sets them.
	ResultValidators string `json:"result_validators,omitempty"`
	ResultClassKey   string `json:"result_class_key,omitempty"`
	// MaxAttempts bounds the replies that are cut short or do not fit the schema. It defaults to 3.
	MaxAttempts int `json:"max_attempts,omitempty"`
	// Template is looked up by TemplateName if it is nil. In a result it is the run's snapshot.
	Template *Template `json:"template,omitempty"`

	Status Status `json:"status,omitempty"`
	// Context is what the task was told of those before it.
	Context map[string]string `json:"context,omitzero"`
	// Result is the model's text or, for a typed task, compact JSON.
	Result    string  `json:"result,omitempty"`
	Error     string  `json:"error,omitempty"`
	Usage     Usage   `json:"usage,omitzero"`
	LatencyMS float64 `json:"latency_ms,omitempty"`
	// Unseen names the pictures and PDFs that the model could not be shown, and gave its result without.
	Unseen []string `json:"unseen,omitempty"`
}

// Name is the task's id, or else its template's name.
func (t Task) Name() string {
	if t.Template != nil {
		return cmp.Or(t.ID, t.TemplateName, t.Template.Name)
	}
	return cmp.Or(t.ID, t.TemplateName)
}

// Value is the result as JSON: the value itself if the task is typed, and else a string. It is nil
// unless the task has completed.
func (t Task) Value() json.RawMessage {
	if t.Status != StatusCompleted {
		return nil
	}
	if typed := t.ResultSchema != nil || t.ResultClassName != ""; typed && json.Valid([]byte(t.Result)) {
		return json.RawMessage(t.Result)
	}
	value, _ := json.Marshal(t.Result) // Any string can be marshalled.
	return value
}

// UnmarshalJSON reads as [Template.UnmarshalJSON] does.
func (c *Chain) UnmarshalJSON(data []byte) error {
	return fields{
		"id":          text(&c.ID),
		"name":        text(&c.Name),
		"description": text(&c.Description),
		"priority":    loose(&c.Priority, wantInteger),
		"status":      chainStatus(&c.Status),
		"error":       text(&c.Error),
		"output":      nested(&c.Output),
		"usage":       into(&c.Usage, "what an earlier run put there"),
		"latency_ms":  loose(&c.LatencyMS, wantNumber),
		"tally":       nested(new(Tally)), // `chain show` adds it for a batch.
		"truncated":   loose(&c.Truncated, wantBool),
		"tasks":       objects(&c.Tasks),
	}.readFolded(data, "a chain, with keys such as name and tasks")
}

// UnmarshalJSON reads as [Template.UnmarshalJSON] does.
func (t *Task) UnmarshalJSON(data []byte) error {
	return fields{
		"id":                 text(&t.ID),
		"template_name":      text(&t.TemplateName),
		"priority":           loose(&t.Priority, wantInteger),
		"needs":              names(&t.Needs),
		"result_schema":      schema(&t.ResultSchema),
		"result_module_name": text(&t.ResultModuleName),
		"result_class_name":  text(&t.ResultClassName),
		"result_validators":  text(&t.ResultValidators),
		"result_class_key":   text(&t.ResultClassKey),
		"max_attempts":       count(&t.MaxAttempts),
		"template":           nested(&t.Template),
		"status":             chainStatus(&t.Status),
		"context":            nested((*Vars)(&t.Context)),
		"result":             text(&t.Result),
		"error":              text(&t.Error),
		"usage":              into(&t.Usage, "what an earlier run put there"),
		"latency_ms":         loose(&t.LatencyMS, wantNumber),
		"unseen":             names(&t.Unseen),
	}.readFolded(data, "a task, with keys such as template_name and result_schema")
}

func chainStatus(field *Status) func(json.RawMessage) error {
	return func(value json.RawMessage) error {
		var written string
		err := json.Unmarshal(value, &written)
		*field = Status(strings.ToLower(strings.TrimSpace(written)))
		if err != nil || !slices.Contains([]Status{"", StatusPending, StatusRunning, StatusCompleted, StatusFailed, StatusCancelled}, *field) {
			return mismatch(value, "pending, running, completed, failed or cancelled")
		}
		return nil
	}
}

// Validate reports the first value that no run could use, as far as the chain alone can tell.
func (c Chain) Validate() error {
	switch err := checkName("name", c.Name); {
	case err != nil:
		return err
	case c.Truncated:
		return errors.New("truncated: this result was cut short: take the whole one from `dormouse chain show ID --json`")
	case len(c.Tasks) == 0 || len(c.Tasks) > maxTasks:
		return fmt.Errorf("tasks: got %d, want 1 to %d", len(c.Tasks), maxTasks)
	}
	ids := map[string]bool{}
	for i, task := range c.Tasks {
		if task.ID != "" && ids[task.ID] {
			return fmt.Errorf("two tasks have the id %.60q: give each its own", task.ID)
		}
		ids[task.ID] = true
		if err := task.validate(); err != nil {
			return fmt.Errorf("task %.60s: %w", cmp.Or(task.Name(), fmt.Sprint(i+1)), err)
		}
	}
	return nil
}

func (t Task) validate() error {
	switch {
	case t.Template == nil && t.TemplateName == "":
		return errors.New("it has no template: give template_name or template")
	case (t.ResultModuleName == "") != (t.ResultClassName == ""):
		return errors.New("result_module_name and result_class_name name one class together: give both")
	case t.MaxAttempts < 0 || t.MaxAttempts > maxAttempts:
		return fmt.Errorf("max_attempts: want 1 to %d", maxAttempts)
	case t.Template != nil:
		template := *t.Template
		template.Name = cmp.Or(template.Name, t.Name())
		if err := template.Validate(); err != nil {
			return fmt.Errorf("template: %w", err)
		}
	}
	return checkName("id", t.Name())
}

func checkName(key, name string) error {
	if !limits.IsName(name) {
		return fmt.Errorf("%s: got %.60q, want 1 to %d bytes of plain text", key, name, limits.MaxNameBytes)
	}
	return nil
}

// Vars fill a chain's placeholders.
type Vars map[string]string

// UnmarshalJSON reads an object. A value that is not a string becomes its compact JSON, and a null
// is absent.
func (v *Vars) UnmarshalJSON(data []byte) error {
	var object map[string]json.RawMessage
	if json.Unmarshal(data, &object) != nil {
		return mismatch(data, `names and values such as {"text": "…"}`)
	}
	if object == nil {
		return nil
	}
	*v = make(Vars, len(object))
	for name, value := range object {
		var s string
		if json.Unmarshal(value, &s) != nil {
			var compact bytes.Buffer
			_ = json.Compact(&compact, value) // It has just been parsed.
			s = compact.String()
		}
		if !isNull(value) {
			(*v)[name] = s
		}
	}
	return nil
}

// Validate refuses variables that are over 32 MiB together.
func (v Vars) Validate() error {
	size := 0
	for name, value := range v {
		size += len(name) + len(value)
	}
	if size > limits.MaxVarsBytes {
		return fmt.Errorf("vars: %d bytes is over the limit of %d: split the text into rows of a batch", size, limits.MaxVarsBytes)
	}
	return nil
}

// ChainInput starts a run. Exactly one of Name, Chain and Resume says of what.
//
// If the store has a run of the same id, each task that completed there is kept, as long as it
// would send the same messages to the same model.
type ChainInput struct {
	// Name is that of a chain in the store.
	Name  string `json:"name,omitempty"`
	Chain *Chain `json:"chain,omitempty"`
	// Resume goes on with the stored run of this id, from the snapshots that it took at its start.
	// Vars are added to those that it had.
	Resume bool `json:"resume,omitempty"`
	Vars   Vars `json:"vars,omitempty"`
	// Context says whom the run is for. Its tools get it, and no prompt does. Nothing is kept of a run that had
	// another, and Resume goes on with the one that the run had.
	Context Context `json:"context,omitempty"`
	// Model, as "provider/name", replaces the strategy and model of every task that has yet to run.
	Model string `json:"model,omitempty"`
	// Fresh runs every task, also those that have completed.
	Fresh bool `json:"fresh,omitempty"`
	// Encoding, such as "windows-1252", is that of the files in the worker's prompt folder that are not
	// UTF-8. It defaults to the worker's own, which a submitted run always has.
	Encoding string `json:"encoding,omitempty"`
	// InputBlob stands alone, and names a blob in the store that holds an input too large for
	// Temporal's history. Package starter makes it.
	InputBlob string `json:"input_blob,omitempty"`
	// Claim is set by a scheduler, beside Resume. The run starts only if that claim on it is unused.
	Claim string `json:"claim,omitempty"`
}

// UnmarshalJSON reads strictly, and then validates.
func (in *ChainInput) UnmarshalJSON(data []byte) error {
	if err := in.fields().read(data, `one JSON object such as {"name": "…", "vars": {…}}`); err != nil {
		return err
	}
	return in.Validate()
}

func (in *ChainInput) fields() fields {
	return fields{
		"name":       text(&in.Name),
		"chain":      nested(&in.Chain),
		"resume":     into(&in.Resume, wantBool),
		"vars":       nested(&in.Vars),
		"context":    nested(&in.Context),
		"model":      into(&in.Model, `a string such as "openai/gpt-6.2-sol"`),
		"fresh":      into(&in.Fresh, wantBool),
		"encoding":   into(&in.Encoding, `a string such as "windows-1252"`),
		"input_blob": into(&in.InputBlob, "a string"),
		"claim":      into(&in.Claim, "a string"),
	}
}

// Validate reports the first value that a run cannot use, by its JSON key.
func (in ChainInput) Validate() error {
	sources := 0
	for _, given := range []bool{in.Name != "", in.Chain != nil, in.Resume, in.InputBlob != ""} {
		if given {
			sources++
		}
	}
	if sources != 1 {
		return errors.New(`give exactly one of "name" (a stored chain), "chain" (a whole one) and "resume": true`)
	}
	if in.Chain != nil {
		if err := in.Chain.Validate(); err != nil {
			return fmt.Errorf("chain: %w", err)
		}
	}
	return errors.Join(checkModel(in.Model), in.Vars.Validate(), in.Context.Validate())
}

// ChainState is a run's answer to [QueryStatus].
type ChainState struct {
	Status Status `json:"status"`
	// Done of the run's Tasks have completed, and those named in Running are under way.
	Done    int      `json:"done"`
	Tasks   int      `json:"tasks"`
	Running []string `json:"running,omitempty"`
}

// BatchInput runs a chain once for each row that the store has under the workflow's id, leaving out
// what has completed and would be asked in just the same way. A row's variables go over those in Vars.
type BatchInput struct {
	ChainInput
	// Concurrency is how many rows run at once. It defaults to 8, and may be 128.
	Concurrency int `json:"concurrency,omitempty"`
	// Budget bounds all that the batch spends under its id, in earlier runs too, and has no period. Once it is
	// spent no request begins, and the rows that are left stay pending. With Resume it defaults to the last one.
	Budget Budget `json:"budget,omitzero"`
	// Limit makes the run a trial of that many rows, the first. With Resume it defaults to that of a trial
	// which has not completed.
	Limit int `json:"limit,omitempty"`
	// Rows are stored first, if the batch has none yet. Package starter stores any number of them
	// without passing them through Temporal.
	Rows []Vars `json:"rows,omitempty"`
}

// UnmarshalJSON reads strictly, and then validates.
func (in *BatchInput) UnmarshalJSON(data []byte) error {
	f := in.fields()
	delete(f, "claim")
	f["concurrency"] = positive(&in.Concurrency, wantCount)
	f["budget"] = nested(&in.Budget)
	f["limit"] = positive(&in.Limit, wantCount)
	f["rows"] = objects(&in.Rows)
	if err := f.read(data, `one JSON object such as {"name": "…", "rows": [{…}, {…}]}`); err != nil {
		return err
	}
	return in.Validate()
}

// Validate reports the first value that a batch cannot use, by its JSON key.
func (in BatchInput) Validate() error {
	switch err := in.Budget.Validate(); {
	case err != nil:
		return fmt.Errorf("budget: %w", err)
	case in.Budget.Per != 0:
		return errors.New("budget: per: a batch's budget does not renew: give only tokens or usd")
	case in.Limit < 0:
		return fmt.Errorf("limit: got %d, want %s", in.Limit, wantCount)
	case in.Concurrency < 0 || in.Concurrency > limits.MaxConcurrency:
		return fmt.Errorf("concurrency: got %d, want 1 to %d", in.Concurrency, limits.MaxConcurrency)
	}
	return in.ChainInput.Validate()
}

// BatchResult is what [WorkflowBatch] returns when every row has completed, or every row of a trial. Otherwise
// the workflow fails or is cancelled, and carries this as the details of its error.
type BatchResult struct {
	ID     string `json:"id"`
	Status Status `json:"status"`
	Error  string `json:"error,omitempty"`
	Tally
	// BudgetSpent means that the batch failed because its budget left rows pending.
	BudgetSpent bool `json:"budget_spent,omitempty"`
	// Limit is that of a trial, and Estimate is what all the rows would use if they were like the trial's.
	Limit    int   `json:"limit,omitempty"`
	Estimate Usage `json:"estimate,omitzero"`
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

// SchedulerInput limits the chains that a scheduler starts. What is unset is as the worker's config says.
type SchedulerInput struct {
	// MaxRunning is how many may run at once. It defaults to 4.
	MaxRunning int `json:"max_running,omitempty"`
	// PerStrategy says, by provider, how many of them may have a task for that provider.
	PerStrategy map[string]int `json:"per_strategy,omitempty"`
}

// UnmarshalJSON reads strictly: an unknown key or a bad value is an error that names the key.
func (in *SchedulerInput) UnmarshalJSON(data []byte) error {
	err := fields{
		"max_running":  positive(&in.MaxRunning, wantCount),
		"per_strategy": into(&in.PerStrategy, `providers and numbers such as {"ollama": 1}`),
	}.read(data, `one JSON object such as {"max_running": 4}`)
	if err != nil {
		return err
	}
	for _, strategy := range sortedKeys(in.PerStrategy) {
		if limit := in.PerStrategy[strategy]; limit <= 0 {
			return fmt.Errorf("per_strategy: %.60s: got %d, want %s", strategy, limit, wantCount)
		}
	}
	return nil
}
