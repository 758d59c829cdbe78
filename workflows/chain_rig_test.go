package workflows_test

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	sdk "go.temporal.io/sdk/temporal"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

const numberSchema = `{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}`

// task makes a task whose template has the name, and the prompt "name" or else the one given.
func task(name string, prompt ...string) api.Task {
	text := strings.Join(prompt, "")
	if text == "" {
		text = name
	}
	return api.Task{Template: &api.Template{Name: name, Description: "about " + name, UserPromptDefault: text}}
}

func needing(t api.Task, names ...string) api.Task {
	t.Needs = append([]string{}, names...)
	return t
}

func typed(t api.Task) api.Task {
	t.ResultSchema = json.RawMessage(numberSchema)
	return t
}

func chainOf(tasks ...api.Task) api.ChainInput {
	return api.ChainInput{Chain: &api.Chain{Name: "test", Tasks: tasks}}
}

// asked returns a request's first user message.
func asked(request modeltest.Request) string {
	for _, message := range request.Messages {
		if message.Role == llm.RoleUser {
			return message.Content
		}
	}
	return ""
}

func echo(request modeltest.Request) modeltest.Reply { return modeltest.Text("re: " + asked(request)) }

func (r *rig) prompts() (prompts []string) {
	for _, request := range r.model.Requests() {
		prompts = append(prompts, asked(request))
	}
	return prompts
}

// launch starts a workflow as a client in another language would.
func (r *rig) launch(workflow string, input any) client.WorkflowRun {
	r.Helper()
	run, err := temporal.ExecuteWorkflow(r.ctx, client.StartWorkflowOptions{ID: r.name, TaskQueue: r.name}, workflow, input)
	require.NoError(r, err)
	return run
}

func (r *rig) runChain(input any) (result api.Chain) {
	r.Helper()
	require.NoError(r, r.launch(api.WorkflowChain, input).Get(r.ctx, &result))
	return result
}

// fails waits for a run to fail with an error of the type, and returns its message.
func (r *rig) fails(run client.WorkflowRun, errorType string, details ...any) string {
	r.Helper()
	err := run.Get(r.ctx, nil)
	failure, ok := errors.AsType[*sdk.ApplicationError](err)
	require.True(r, ok, "error: %v", err)
	require.Equal(r, errorType, failure.Type(), failure.Message())
	if len(details) > 0 {
		require.NoError(r, failure.Details(details...))
	}
	return failure.Message()
}

func (r *rig) cancel(run client.WorkflowRun, details any) {
	r.Helper()
	require.NoError(r, temporal.CancelWorkflow(r.ctx, r.name, ""))
	err := run.Get(r.ctx, nil)
	cancelled, ok := errors.AsType[*sdk.CanceledError](err)
	require.True(r, ok, "error: %v", err)
	require.NoError(r, cancelled.Details(details))
}

func (r *rig) stored(key store.RunKey) store.Run {
	r.Helper()
	run, err := r.store.Run(r.ctx, key)
	require.NoError(r, err)
	return run
}

func (r *rig) storedChain() api.Chain { return r.stored(store.RunKey{ID: r.name}).Chain }

func statusesOf(c api.Chain) (statuses []api.Status) {
	for _, t := range c.Tasks {
		statuses = append(statuses, t.Status)
	}
	return statuses
}

const (
	pending   = api.StatusPending
	running   = api.StatusRunning
	completed = api.StatusCompleted
	failed    = api.StatusFailed
	cancelled = api.StatusCancelled
)
