package e2e_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// One test has all the cases, as Temporal takes up to a minute to delete.
func TestRemovingDeletesEveryHistoryOfANameAndNoOthers(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	temporal, err := client.Dial(client.Options{HostPort: shared.engine.Address, Logger: testenv.Silent})
	require.NoError(t, err)
	defer temporal.Close()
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
