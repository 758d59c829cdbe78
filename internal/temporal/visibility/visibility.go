// Package visibility lists Temporal's workflows by a user's text, such as a session's name. No other
// package may put such text in a query.
//
// Escaping is not enough. On SQLite and PostgreSQL, Temporal escapes a double quote, a backslash and a tab
// once more, so that they match nothing. On PostgreSQL it takes a question mark for a placeholder, and on
// SQLite STARTS_WITH ignores case. So a query holds only the plain start of the text, and the rest is
// compared here.
package visibility

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"unicode"

	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
)

// An Attribute is a search attribute of the type Keyword.
type Attribute string

// The attributes that hold users' text.
const (
	WorkflowID  Attribute = "WorkflowId"
	TaskQueue   Attribute = "TaskQueue"
	ScheduledBy Attribute = "TemporalScheduledById"
)

// RunID picks one run.
const RunID Attribute = "RunId"

// A Query picks the workflows whose attribute is a text.
type Query struct {
	Attribute Attribute
	Text      string
	// Prefix also picks those whose attribute starts with the text.
	Prefix bool
	// And is a further condition, or "". It must hold no user's text.
	And string
}

// List yields each run that the query picks. An error is the last thing that it yields. Temporal's list
// lags a moment behind the workflows themselves.
func List(ctx context.Context, c client.Client, q Query) iter.Seq2[*workflow.WorkflowExecutionInfo, error] {
	return func(yield func(*workflow.WorkflowExecutionInfo, error) bool) {
		request := &workflowservice.ListWorkflowExecutionsRequest{Query: q.superset()}
		for {
			page, err := c.ListWorkflow(ctx, request)
			if err != nil {
				yield(nil, fmt.Errorf("list the workflows where %s: %w", request.Query, err))
				return
			}
			for _, run := range page.GetExecutions() {
				if q.picks(run) && !yield(run, nil) {
					return
				}
			}
			request.NextPageToken = page.GetNextPageToken()
			if len(request.NextPageToken) == 0 {
				return
			}
		}
	}
}

// superset says, in Temporal's query language, as much of the query as every Temporal reads rightly.
func (q Query) superset() string {
	plain := q.Text
	if i := strings.IndexFunc(plain, isMisread); i >= 0 {
		plain = plain[:i]
	}
	var condition string
	switch {
	case plain == "":
		condition = fmt.Sprintf("%s IS NOT NULL", q.Attribute)
	case plain != q.Text || q.Prefix:
		condition = fmt.Sprintf("%s STARTS_WITH '%s'", q.Attribute, plain)
	default:
		condition = fmt.Sprintf("%s = '%s'", q.Attribute, plain)
	}
	if q.And == "" {
		return condition
	}
	return condition + " AND " + q.And
}

// isMisread reports whether some Temporal would misread a character in a query.
func isMisread(r rune) bool {
	return strings.ContainsRune(`'"\?`, r) || unicode.IsControl(r) || r == unicode.ReplacementChar
}

func (q Query) picks(run *workflow.WorkflowExecutionInfo) bool {
	value := q.Attribute.of(run)
	return value == q.Text || q.Prefix && strings.HasPrefix(value, q.Text)
}

func (a Attribute) of(run *workflow.WorkflowExecutionInfo) (value string) {
	switch a {
	case WorkflowID:
		return run.GetExecution().GetWorkflowId()
	case RunID:
		return run.GetExecution().GetRunId()
	case TaskQueue:
		return run.GetTaskQueue()
	}
	payload := run.GetSearchAttributes().GetIndexedFields()[string(a)]
	_ = converter.GetDefaultDataConverter().FromPayload(payload, &value) // What is absent or no text matches nothing.
	return value
}
