package e2e_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// awaitDeleted waits until Temporal, which deletes in the background, has no history under any of the ids.
func (u user) awaitDeleted(ids ...string) {
	u.t.Helper()
	temporal := engineClient(u.t, u.env.Address())
	for _, id := range ids {
		until(u.t, "the history of "+id+" is deleted", func() bool {
			_, err := temporal.DescribeWorkflowExecution(u.t.Context(), id, "")
			return errors.As(err, new(*serviceerror.NotFound))
		})
	}
}

func TestOneRemovalHoldsBackNoOther(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	var names []string
	for n := range 20 { // Each turn closes after the last one's deletion was asked for.
		name := fmt.Sprint(u.session, "-", n)
		u.expect(0, "run", "-s", name, "--nudge=false", "hello")
		u.expect(0, "rm", name)
		names = append(names, name)
	}
	u.awaitDeleted(names...)
}

func TestAParentOfTheUsersOwnHearsThatItsChildWasRemoved(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps)
	temporal := engineClient(t, u.env.Address())
	theirs := worker.New(temporal, u.session, worker.Options{})
	theirs.RegisterWorkflowWithOptions(func(ctx workflow.Context) error {
		ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{WorkflowID: u.session, TaskQueue: "dormouse"})
		return workflow.ExecuteChildWorkflow(ctx, api.WorkflowAgentTurn, api.TurnInput{Prompt: "go", Model: u.env.Get("DORMOUSE_MODEL")}).Get(ctx, nil)
	}, workflow.RegisterOptions{Name: "Parent"})
	require.NoError(t, theirs.Start())
	defer theirs.Stop()
	options := client.StartWorkflowOptions{TaskQueue: u.session, WorkflowExecutionTimeout: testenv.Timeout}
	parent, err := temporal.ExecuteWorkflow(t.Context(), options, "Parent")
	require.NoError(t, err)
	u.awaitAsleep()

	u.expect(0, "rm", u.session)

	assert.ErrorContains(t, parent.Get(t.Context(), nil), "terminated")
	u.awaitDeleted(u.session)
}

func TestRemovingDeletesEveryHistoryOfANameAndNoOthers(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	temporal := engineClient(t, shared.engine.Address)
	listed := func() (ids []string) {
		for _, query := range []string{"", "TemporalNamespaceDivision IS NOT NULL"} { // The second has the schedules.
			page, err := temporal.ListWorkflow(t.Context(), &workflowservice.ListWorkflowExecutionsRequest{Query: query, PageSize: 1000})
			require.NoError(t, err)
			for _, run := range page.GetExecutions() {
				if id := run.GetExecution().GetWorkflowId(); strings.Contains(id, u.session) {
					ids = append(ids, id)
				}
			}
		}
		slices.Sort(ids)
		return ids
	}
	awaitListed := func(text string, n int) {
		until(t, "Temporal lists "+text, func() bool { return strings.Count(strings.Join(listed(), "\n")+"\n", text) >= n })
	}
	chain, rows := u.save("two.yaml", twoTasks), u.save("rows.jsonl", `{"text": "a"}`)

	// These stay, though they start as those that go do, or differ only in case.
	u.expect(0, "run", "-s", u.session+`\ stays`, "--nudge=false", "hello")
	u.expect(0, "chain", "run", chain, "--id", u.session+"-BATCH", "--each", rows)
	awaitListed(u.session, 3)
	kept := listed()

	sessions := []string{`"` + u.session + `" o'brien`, u.session + `\ 100%_? é\`}
	for _, name := range sessions {
		for range 2 { // Only a list finds the earlier turn.
			u.expect(0, "run", "-s", name, "--nudge=false", "hello")
		}
		awaitListed(name+"\n", 2)
	}
	u.expect(0, "schedule", "add", sessions[1], "--every", "1s")
	awaitListed(sessions[1]+"\n", 3)

	runs := []string{u.session + `-"run"`, u.session + "-batch", u.session + `\open`}
	for range 2 {
		u.expect(0, "chain", "run", chain, "--id", runs[0], "--var", "text=x", "--fresh")
	}
	awaitListed(runs[0], 2)
	u.expect(0, "chain", "run", chain, "--id", runs[1], "--each", rows)
	awaitListed(runs[1], 2)
	u.answerOnce("first slow", hangs)
	u.expect(0, "chain", "run", chain, "--id", runs[2], "--each", u.save("slow.jsonl", `{"text": "slow"}`), "--detach")
	u.awaitPrompt("first slow")

	for _, name := range sessions {
		u.expect(0, "rm", name)
	}
	for _, id := range runs {
		u.expect(0, "chain", "rm", id)
	}
	defer func() { assert.Equal(t, kept, listed()) }()
	until(t, "the histories are gone", func() bool { return len(listed()) <= len(kept) })
}

func TestNothingDeletesFromAClustersStoreWithoutItsAddress(t *testing.T) {
	t.Parallel()
	cluster := newChainUser(t)
	u := user{t: t, env: testenv.NewEnv(t)}
	u.start("worker", "--address", shared.engine.Address, "--task-queue", cluster.session).WaitReady(t)
	for _, command := range [][]string{{"prune", "--older-than", "1s"}, {"rm", "x"}, {"chain", "rm", "x"}, {"serve", "--retention", "1s"}} {
		assert.Contains(t, u.expect(2, command...).Stderr, "name that Temporal with --address", command)
	}
}
