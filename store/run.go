package store

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/llm"
)

// Library keeps templates, chains and programs' agents by name. Putting one replaces any of the same name, lists are
// in order of name, and a name that is not there gives ErrNotFound.
type Library interface {
	PutTemplate(ctx context.Context, template api.Template) error
	Template(ctx context.Context, name string) (api.Template, error)
	Templates(ctx context.Context) ([]api.Template, error)
	DeleteTemplate(ctx context.Context, name string) error

	PutChain(ctx context.Context, chain api.Chain) error
	Chain(ctx context.Context, name string) (api.Chain, error)
	Chains(ctx context.Context) ([]api.Chain, error)
	DeleteChain(ctx context.Context, name string) error

	PutAgent(ctx context.Context, agent Agent) error
	Agent(ctx context.Context, name string) (Agent, error)
	Agents(ctx context.Context) ([]Agent, error)
	DeleteAgent(ctx context.Context, name string) error
}

// Agent is a profile that a program has defined over HTTP. It is stored so that its sessions can wait for that program.
type Agent struct {
	Name string `json:"name"`
	// Definition has the keys of a profile in the config file, and the program's functions.
	Definition JSON `json:"definition"`
}

// Runs keeps the runs of chains, and the rows of those that are batches. Neither has a size limit.
type Runs interface {
	// UpdateRun reads a run or a row, has change alter it, and writes it, all as one step. One that
	// is absent comes to change with only its key set. If change returns an error, nothing is
	// written and that error is returned. Change may be called more than once, and must not call
	// the store. The store sets the times, and returns what it wrote.
	UpdateRun(ctx context.Context, key RunKey, change func(*Run) error) (Run, error)
	// Run returns a run or a row, or ErrNotFound.
	Run(ctx context.Context, key RunKey) (Run, error)
	// Runs lists up to limit runs, and no rows. With a status it lists those that have it, the
	// highest priority first and then the oldest. With none it lists all, the newest first. A limit
	// of 0 is none.
	Runs(ctx context.Context, status api.Status, limit int) ([]RunSummary, error)
	// DeleteRun removes a run with its rows and its blobs. It returns ErrNotFound if it has none of these.
	DeleteRun(ctx context.Context, id string) error
}

// Rows keeps the rows of batches. A row needs no run.
type Rows interface {
	// AddRows adds each row that is absent. A crash may leave only the first few added.
	AddRows(ctx context.Context, rows []Run) error
	// Rows returns, in order, up to limit rows whose number is above after. It may stop early once
	// it has some megabytes, so only an empty page is the end.
	Rows(ctx context.Context, id string, after, limit int) ([]Run, error)
	// TakeRow returns the running row that owner has. If there is none, it makes the first pending
	// row running and owner's, and returns that. With neither it returns ErrNotFound. That need not
	// survive a power cut until the row is next updated.
	TakeRow(ctx context.Context, id, owner string) (Run, error)
	// RequeueRows makes each row that has not completed pending, with no owner. All else in it stays.
	RequeueRows(ctx context.Context, id string) error
	// TrimRows deletes the rows whose number is above keep. A crash may leave some of them.
	TrimRows(ctx context.Context, id string, keep int) error
	// Tally counts the rows and sums their usage, without reading them whole.
	Tally(ctx context.Context, id string) (api.Tally, error)
}

// RunBlobs is the name that a run's blobs are kept under in [Blobs]. No session can have it.
func RunBlobs(id string) string { return "run\t" + id }

// RunKey names a run or, with a Row from 1 up, a row of that batch.
type RunKey struct {
	ID  string `json:"id"`
	Row int    `json:"row,omitempty"`
}

// Run is a run of a chain, or a row of a batch.
type Run struct {
	RunKey
	// Chain holds the status, the snapshots and the results. A row's tasks have only their names
	// and outcomes, and a row that has not started has no tasks.
	Chain api.Chain `json:"chain"`
	Vars  api.Vars  `json:"vars,omitempty"`
	// VarsBlob names a blob under [RunBlobs] with variables that were too large to keep here.
	VarsBlob string `json:"vars_blob,omitempty"`
	// Context is whom the run is for. A row has its batch's.
	Context api.Context `json:"context,omitempty"`
	// Label is a row's own id, as the JSON that its input had.
	Label json.RawMessage `json:"label,omitempty"`
	// Key, such as a file's name, is what a row is known by when its batch is given rows again. Without one, that is its position.
	Key string `json:"key,omitempty"`
	// Model replaces the model of every task, once the run starts.
	Model string `json:"model,omitempty"`
	// Concurrency is above 0 if the run is a batch.
	Concurrency int `json:"concurrency,omitempty"`
	// Kept is how many of a batch's rows had completed, and stayed so, when it last began.
	Kept int `json:"kept,omitempty"`
	// Budget is a batch's. Spent is what counts against it: all that has been used under the batch's id. It is kept up to
	// date only while there is a budget.
	Budget api.Budget `json:"budget,omitzero"`
	Spent  api.Usage  `json:"spent,omitzero"`
	// Limit is how many rows the batch runs, if it is a trial.
	Limit int `json:"limit,omitempty"`
	// Unreviewed is the first of the rows that a trial did not reach, and whose results may be of an earlier chain.
	Unreviewed int `json:"unreviewed,omitempty"`
	// Columns are the placeholders such as {First Name} that a batch's rows fill. Each row needs them all.
	Columns []string `json:"columns,omitempty"`
	// Unreadable says why a row's line, or a run that another program wrote, could not be read. Such
	// a one fails with that error when it is run.
	Unreadable string `json:"unreadable,omitempty"`
	// Owner is the only one who may run its tasks.
	Owner string `json:"owner,omitempty"`
	// Claim is set from when a scheduler picks the run until the run ends.
	Claim string `json:"claim,omitempty"`
	// Ledger has an entry for each of the chain's tasks once the run has taken its snapshots, and
	// none before.
	Ledger []TaskLedger `json:"ledger,omitempty"`
	// CreatedAt is zero in a run that is absent.
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
}

// TaskLedger is what a task has said and done so far. It lets a retry go on where the last attempt
// stopped, and tells a tool call that never ran from one that may have.
type TaskLedger struct {
	// Digest stands for what the task asked.
	Digest string `json:"digest"`
	// Settings stands for the model, the options and the validators that a row's task ran with.
	Settings string `json:"settings,omitempty"`
	// Stale means that a row's task has a result that its batch, as it now is, would not give.
	Stale   bool    `json:"stale,omitempty"`
	Replies []Reply `json:"replies,omitempty"`
	// Granted is how many of the replies were made before the run was last resumed. They count
	// against no limit.
	Granted int `json:"granted,omitempty"`
	// Asking is the cost of the prompt of a request that has begun under a batch's budget, and has no outcome yet.
	Asking api.Usage `json:"asking,omitzero"`
	// Failures counts, by kind, the attempts that have failed since the last reply.
	Failures map[string]int `json:"failures,omitempty"`
	// Unreported means that the task has completed, and the finalizers have yet to hear of it.
	Unreported bool `json:"unreported,omitempty"`
}

// Reply is a reply of the model that was not the task's result: it called tools, or was rejected.
type Reply struct {
	// Model, as "provider/name", wrote it.
	Model     string          `json:"model,omitempty"`
	Content   string          `json:"content,omitempty"`
	Reasoning string          `json:"reasoning,omitempty"`
	Extra     json.RawMessage `json:"extra,omitempty"`
	Calls     []ToolUse       `json:"calls,omitempty"`
	// Rejected says what was wrong with a reply that called no tool.
	Rejected string `json:"rejected,omitempty"`
}

// ToolUse is a tool call in a ledger, with its outcome.
type ToolUse struct {
	ToolCall
	// StartedBy is set, durably, before a tool with effects is called. It names the attempt.
	StartedBy string `json:"started_by,omitempty"`
	// Status is empty until the outcome is recorded. The first one stands.
	Status ResultStatus `json:"status,omitempty"`
	Result string       `json:"result,omitempty"`
	// Attachments are the pictures in the result. Each is among the run's blobs.
	Attachments []llm.Attachment `json:"attachments,omitempty"`
}

// RunSummary is what a list says of a run. It is small, whatever the run holds.
type RunSummary struct {
	ID       string     `json:"id"`
	Name     string     `json:"name"`
	Status   api.Status `json:"status"`
	Priority int        `json:"priority"`
	// Done of the run's Tasks have completed.
	Done  int       `json:"done"`
	Tasks int       `json:"tasks"`
	Batch bool      `json:"batch,omitempty"`
	Usage api.Usage `json:"usage"`
	Owner string    `json:"owner,omitempty"`
	Claim string    `json:"claim,omitempty"`
	// Strategies are the providers of the tasks that have yet to complete, with "" for the worker's
	// own. Templates names the templates that those tasks have yet to look up.
	Strategies []string  `json:"strategies,omitempty"`
	Templates  []string  `json:"templates,omitempty"`
	CreatedAt  time.Time `json:"created_at"`
	UpdatedAt  time.Time `json:"updated_at"`
}

// Summary returns what a list says of the run.
func (r Run) Summary() RunSummary {
	s := RunSummary{
		ID: r.ID, Name: r.Chain.Name, Status: r.Chain.Status, Priority: r.Chain.Priority,
		Tasks: len(r.Chain.Tasks), Batch: r.Concurrency > 0, Usage: r.Chain.Usage,
		Owner: r.Owner, Claim: r.Claim, CreatedAt: r.CreatedAt, UpdatedAt: r.UpdatedAt,
	}
	for _, task := range r.Chain.Tasks {
		switch {
		case task.Status == api.StatusCompleted:
			s.Done++
		case r.Model != "":
			strategy, _, _ := strings.Cut(r.Model, "/")
			s.Strategies = append(s.Strategies, strategy)
		case task.Template != nil:
			s.Strategies = append(s.Strategies, task.Template.Provider())
		default:
			s.Templates = append(s.Templates, task.TemplateName)
		}
	}
	slices.Sort(s.Strategies)
	slices.Sort(s.Templates)
	s.Strategies, s.Templates = slices.Compact(s.Strategies), slices.Compact(s.Templates)
	return s
}

// Started reports whether a row has ever been run.
func (r Run) Started() bool {
	return len(r.Chain.Tasks) > 0 || r.Chain.Status == api.StatusCompleted
}

// UnmarshalJSON reads back just what was marshalled. It bypasses the readers in package api, which
// are for what people write: they refuse and tidy values, and pass over each text many times.
func (r *Run) UnmarshalJSON(data []byte) error {
	type (
		run   Run
		chain api.Chain
		task  api.Task
	)
	var plain struct {
		run
		Chain struct {
			chain
			Tasks []task `json:"tasks"`
		} `json:"chain"`
		Vars map[string]string `json:"vars"`
	}
	if err := json.Unmarshal(data, &plain); err != nil {
		return err
	}
	*r = Run(plain.run)
	r.Chain, r.Vars = api.Chain(plain.Chain.chain), plain.Vars
	if plain.Chain.Tasks != nil {
		r.Chain.Tasks = make([]api.Task, len(plain.Chain.Tasks))
		for i, t := range plain.Chain.Tasks {
			r.Chain.Tasks[i] = api.Task(t)
		}
	}
	return nil
}
