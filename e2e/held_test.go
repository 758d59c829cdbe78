package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// draftsOf has a new session of the agent "support" try to say each word, and returns the ids of the holds.
func draftsOf(u user, words string) (ids []string) {
	u.t.Helper()
	run := u.expect(0, "run", "--session", u.session, "--agent", "support", "say "+words)
	for _, hold := range parse[[]object](u.t, u.expect(0, "held", u.session, "--json").Stdout) {
		ids = append(ids, hold["id"].(string))
		assert.NotContains(u.t, run.Stdout, hold["text"])
		assert.Contains(u.t, run.Stderr, "dormouse approve "+hold["id"].(string))
	}
	require.Len(u.t, ids, len(strings.Fields(words)))
	return ids
}

// verdicts waits until the transcript has n of them, and returns each as "status text by".
func verdicts(u user, n int) (all []string) {
	u.t.Helper()
	until(u.t, "the verdicts are in the transcript", func() bool {
		all = nil
		for _, event := range u.show().Events {
			if event["type"] == "speech" && event["hold_id"] != nil {
				all = append(all, fmt.Sprint(event["status"], " ", event["text"], " ", event["by"]))
			}
		}
		return len(all) == n
	})
	return all
}

func TestAPersonDecidesWhatIsHeld(t *testing.T) {
	t.Parallel()
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		if words, asked := strings.CutPrefix(r.Last().Content, "say "); asked {
			return modeltest.Code(fmt.Sprintf("for word in %q.split(): await local.send(word)", words))
		}
		return ends
	})
	engine := testenv.Serve(t, testenv.Options{
		Env:    []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL},
		Config: "agents: {support: {review: person}}",
	})

	t.Run("by command", func(t *testing.T) {
		u := user{t, engine.Env, "alice"}
		ids := draftsOf(u, "first second third")
		assert.Regexp(t, "(?s)"+ids[0]+".*first.*"+ids[2]+".*third", u.expect(0, "held").Stdout)
		assert.Contains(t, u.expect(0, "__complete", "approve", "").Stdout, ids[1]+"\talice: second")
		assert.Contains(t, u.awaits("person")["why"], "dormouse approve "+ids[0])

		assert.Contains(t, u.expect(2, "approve", ids[0], "--text", "").Stderr, "--text is empty")
		assert.Contains(t, u.expect(2, "approve", ids[0][:1]).Stderr, "3 holds")
		assert.Contains(t, u.expect(2, "reject", "nothing").Stderr, "there is no hold")

		assert.Equal(t, "approved "+ids[0]+"\n", u.expect(0, "approve", ids[0], "--by", "bo").Stdout)
		assert.Contains(t, u.expect(1, "reject", ids[0]).Stderr, "approved by bo at 2")
		assert.Zero(t, u.pipe("edited\n", "approve", ids[1], "--text", "-", "--by", "cy").Code)
		rejected := parse[object](t, u.expect(0, "reject", ids[2], "--reason", "too curt", "--by", "di", "--json").Stdout)
		assert.Equal(t, "rejected", rejected["status"])

		assert.ElementsMatch(t, []string{"confirmed first bo", "confirmed edited cy", "rejected third di"}, verdicts(u, 3))
		assert.JSONEq(t, "[]", u.expect(0, "held", "--json").Stdout)
		u.awaits("nothing")
		assert.Contains(t, fmt.Sprint(u.show().values("user_message", "text")), "too curt")
		shown := parse[object](t, u.expect(0, "show", u.session, "--json").Stdout)
		assert.Len(t, shown["holds"], 3)
		assert.Positive(t, shown["spend"].(object)["tokens"])
	})

	t.Run("ls filters", func(t *testing.T) {
		u := user{t, engine.Env, "plain"}
		u.expect(0, "run", "--session", u.session, "hello")
		assert.Regexp(t, `^SESSION.*AGENT.*\nalice +completed +\d+ +support .*\n$`, u.expect(0, "ls", "--agent", "support").Stdout)
		assert.Len(t, parse[[]object](t, u.expect(0, "ls", "--status", "failed,completed", "--json").Stdout), 2)
		assert.JSONEq(t, "[]", u.expect(0, "ls", "--status", "failed", "--status", "yielded", "--json").Stdout)
		assert.Contains(t, u.expect(2, "ls", "--status", "asleep").Stderr, "yielded")
	})

	t.Run("by signal", func(t *testing.T) {
		temporal := testenv.Program(t, "temporal")
		u := user{t, engine.Env, "bob"}
		ids := draftsOf(u, "first second third")
		temporalCLI{t, engine.Address, ids[0]}.workflow("signal", "--name", "approve", "--input", `{"by":"bo"}`)
		temporalCLI{t, engine.Address, u.session}.workflow("signal-with-start", "--task-queue", "dormouse", "--type", "AgentTurn",
			"--signal-name", "reject", "--signal-input", `{"id":"`+ids[1]+`","by":"cy"}`)
		assert.ElementsMatch(t, []string{"confirmed first bo", "rejected second cy"}, verdicts(u, 2))

		until(t, "Temporal finds the session by its attributes", func() bool {
			list := testenv.StartProgram(t, testenv.Env{"HOME=" + t.TempDir()}, temporal, "workflow", "list", "--address", engine.Address,
				"--query", "DormouseAgent = 'support' AND DormouseStatus = 'completed'").Wait(t)
			require.Zero(t, list.Code, list)
			require.NotContains(t, list.Stdout, "plain")
			return strings.Contains(list.Stdout, "bob")
		})

		u.expect(0, "rm", u.session)
		u.awaitDeleted(ids[2]) // Only a closed workflow's history is deleted.
	})
}

func TestRunSaysHowToDecideOnAChildsHold(t *testing.T) {
	t.Parallel()
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		switch r.Last().Content {
		case "delegate":
			return modeltest.Code(`await runtime.spawn("draft")`)
		case "draft":
			return says("Dear customer")
		}
		return ends
	})
	u := user{t, testenv.NewEnv(t).With("DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL="+model.URL), "boss"}
	u.env.WriteConfig(t, "agents: {default: {review: person, nudge: false}}")

	run := u.start("run", "--session", u.session, "delegate")
	run.WaitFor(t, "its children wait for a person")
	id := parse[[]object](t, u.expect(0, "held", "--json").Stdout)[0]["id"].(string)
	why := u.awaits("children")
	assert.Equal(t, []any{id}, why["child_holds"])
	assert.Contains(t, why["why"], "dormouse approve "+id)

	u.expect(0, "approve", id)
	result := run.Wait(t)
	assert.Zero(t, result.Code, result)
	assert.Contains(t, result.Stderr, id)
}
