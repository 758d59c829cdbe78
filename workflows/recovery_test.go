package workflows_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/store"
)

// signal sends a wake as the Temporal CLI would, so that only the history has it.
func (r *rig) signal(payload any) {
	r.Helper()
	require.NoError(r, temporal.SignalWorkflow(r.ctx, r.name, "", api.SignalWake, payload))
}

func (r *rig) terminate() {
	r.Helper()
	require.NoError(r, temporal.TerminateWorkflow(r.ctx, r.name, "", "test"))
}

func (r *rig) unread() (texts []string) {
	r.Helper()
	messages, err := r.store.Inbox(r.ctx, r.name)
	require.NoError(r, err)
	for _, message := range messages {
		texts = append(texts, message.Text)
	}
	return texts
}

// messages returns the texts of the transcript's prompts and wakes.
func (r *rig) messages() (texts []string) {
	for _, message := range bodies[store.UserMessage](r) {
		texts = append(texts, message.Text)
	}
	return texts
}

func TestWhatTheClientAcceptsIsInTheInboxWithNoWorker(t *testing.T) {
	r := scripted(t)
	r.worker.Stop()
	r.prompt()
	r.wake(api.Wake{Text: "not UTF-8: \xff"})
	_, err := r.client.StartOnce(r.ctx, r.name, "key", api.TurnInput{Prompt: "more", NoNudge: true})
	require.NoError(t, err)
	sent := []string{"go", "not UTF-8: \uFFFD", "more"}
	assert.Equal(t, sent, r.unread())

	r.terminate()
	r.startWorker()
	r.completes(r.start(api.TurnInput{}))
	assert.Equal(t, sent, r.messages())
}

func TestRawWakesOfATerminatedTurnAreReadOnceAndInOrder(t *testing.T) {
	r := scripted(t, Code(`await runtime.wait(reason="one")`), Code(`await runtime.wait(reason="two")`))
	turn := r.prompt()
	r.asleep(turn, "one")
	r.signal("seen")
	r.asleep(turn, "two")
	r.worker.Stop()
	r.signal("same")
	r.wake(api.Wake{Text: "stored"})
	r.signal("same")
	r.signal(map[string]int{"alert": 7})
	r.terminate()

	turn = r.start(api.TurnInput{Prompt: "again"})
	r.startWorker()
	r.completes(turn)
	assert.Equal(t, []string{"go", "seen", "same", "stored", "same", `{"alert":7}`, "again"}, r.messages())
}

func TestRawWakeStaysAheadOfOneThatWasStoredFirst(t *testing.T) {
	r := scripted(t, Code(`await runtime.wait(reason="one")`))
	turn := r.prompt()
	r.asleep(turn, "one")
	r.worker.Stop()
	r.signal("a")
	r.signal("b")
	r.wake(api.Wake{Text: "c"})
	r.signal("d")
	r.startWorker()
	r.completes(turn)
	assert.Equal(t, []string{"go", "a", "b", "c", "d"}, r.messages())
}

func TestTurnThatNoWorkerSawLeavesItsPromptAndWakes(t *testing.T) {
	r := scripted(t)
	r.worker.Stop()
	_, err := temporal.SignalWithStartWorkflow(r.ctx, r.name, api.SignalWake, "wake", client.StartWorkflowOptions{TaskQueue: r.name}, api.WorkflowAgentTurn, "raw")
	require.NoError(t, err)
	r.terminate()

	r.startWorker()
	r.eventually("both are in the inbox", func() bool { return len(r.unread()) == 2 })
	assert.Empty(t, r.model.Requests(), "a turn that a person has ended stays so")
	r.completes(r.prompt())
	assert.Equal(t, []string{"raw", "wake", "go"}, r.messages())
}

func TestRemovedSessionLeavesNoWakeToTheNextOfItsName(t *testing.T) {
	r := scripted(t, Code(`await runtime.wait(reason="one")`))
	r.asleep(r.prompt(), "one")
	r.worker.Stop()
	r.signal("private")
	r.terminate()
	require.NoError(t, r.client.Remove(r.ctx, r.name))

	r.startWorker()
	r.asleep(r.start(api.TurnInput{Prompt: "new"}), "one")
	assert.Equal(t, []string{"new"}, r.messages())
	assert.Empty(t, r.unread())
}

func TestLargeWakesThatOverflowTheHistoryAreAllRead(t *testing.T) {
	r := scripted(t, Code(`await runtime.wait(reason="one")`))
	r.asleep(r.prompt(), "one")
	r.worker.Stop()
	accepted := []string{"go"}
	for {
		name := fmt.Sprint("wake ", len(accepted))
		if temporal.SignalWorkflow(r.ctx, r.name, "", api.SignalWake, name+"."+strings.Repeat(" ", 2e6)) != nil {
			break
		}
		accepted = append(accepted, name)
	}
	require.Greater(t, len(accepted), 20)

	r.startWorker()
	r.rests(2)
	var read []string
	for _, text := range r.messages() {
		name, _, _ := strings.Cut(text, ".")
		read = append(read, name)
	}
	assert.Equal(t, accepted, read)
}

func TestPromptOfARefusedTurnIsNotReadBesideItsSecondTry(t *testing.T) {
	r := scripted(t)
	r.ends(r.start(api.TurnInput{Prompt: "go", Agent: "misspelt"}), api.StatusFailed)
	r.completes(r.prompt())
	assert.Equal(t, []string{"go"}, r.messages())
}

func TestPromptWithAnIDIsReadOnceAfterItsTurnWasRefused(t *testing.T) {
	r := scripted(t)
	r.ends(r.start(api.TurnInput{Prompt: "go", PromptID: "order-7", Agent: "misspelt"}), api.StatusFailed)
	r.completes(r.start(api.TurnInput{Prompt: "go", PromptID: "order-7"}))
	assert.Equal(t, []string{"go"}, r.messages())
}

func TestWakeThatIsSentTwiceInterruptsOnce(t *testing.T) {
	r := newRig(t, Sequence(Reply{Hang: true}, Code(gated)))
	turn := r.start(api.TurnInput{Prompt: "go", CellBudget: defaults.CellBudget * 100})
	r.model.Await(t, 1)
	wake := api.Wake{ID: "once", Text: "stop", Interrupt: true}
	r.signal(wake)
	r.eventually("the cell has started", func() bool { return r.marks() != "" })

	r.signal(wake)
	r.wake(wake)
	r.signal("later")
	r.eventually("the workflow has seen them all", func() bool { return len(r.unread()) == 1 })
	r.openGate()
	r.completes(turn)
	assert.Equal(t, []store.ResultStatus{store.ResultCompleted}, r.statuses())
	assert.Equal(t, []string{"go", "stop", "later"}, r.messages())
}
