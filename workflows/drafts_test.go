package workflows_test

import (
	"context"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/worker"
)

// A screen is what a follower would show: its open drafts, and a line for each that has ended and for each speech.
type screen struct {
	t     *testing.T
	open  map[string]string
	lines []string
	// onChunk is called at each chunk, and onDraft with all the text of a draft that has grown.
	onChunk func()
	onDraft func(text string)
	// promised is the speech that must come next.
	promised *store.Event
}

func newScreen(t *testing.T) *screen {
	return &screen{t: t, open: map[string]string{}, onChunk: func() {}, onDraft: func(string) {}}
}

func (s *screen) see(update starter.Update) {
	if promised := s.promised; promised != nil {
		s.promised = nil
		require.NotNil(s.t, update.Event)
		assert.Equal(s.t, []string{promised.ID, promised.Body.(store.Speech).Text}, []string{update.Event.ID, update.Event.Body.(store.Speech).Text})
		return
	}
	switch draft := update.Draft; {
	case update.Chunk != nil:
		s.onChunk()
	case update.Event != nil:
		if speech, ok := update.Event.Body.(store.Speech); ok {
			s.lines = append(s.lines, string(speech.Status)+" with no draft: "+speech.Text)
		}
	case draft == nil:
	case draft.Status == starter.DraftWriting:
		s.open[draft.ID] += draft.Text
		s.onDraft(s.open[draft.ID])
	default:
		require.Contains(s.t, s.open, draft.ID)
		s.lines = append(s.lines, string(draft.Status)+": "+s.open[draft.ID])
		if draft.Status == starter.DraftSent {
			s.promised = &store.Event{ID: draft.Speech, Body: store.Speech{Text: s.open[draft.ID]}}
		}
		delete(s.open, draft.ID)
	}
}

// follow returns the lines of a turn that has ended with no draft open.
func (s *screen) follow(r *rig, turn *starter.Turn) []string {
	result, err := turn.WithDrafts().Follow(r.ctx, s.see)
	require.NotEmpty(s.t, result.Status, err)
	assert.Empty(s.t, s.open)
	return s.lines
}

// stepwise has a model stream each reply, and finish it only once the test has opened the gate for that one.
func stepwise(replies ...Reply) (respond func(Request) Reply, open func()) {
	gate := make(chan struct{})
	replies = slices.Clone(replies)
	for i := range replies {
		replies[i] = heldBack(replies[i], gate)
	}
	return Sequence(replies...), func() { gate <- struct{}{} }
}

func TestEachDraftEndsAsSentOrWithdrawn(t *testing.T) {
	hello := Code(`await local.send("Hello")`)
	cut, broken := hello, hello
	cut.FinishReason, broken.Cut = "length", true
	respond, open := stepwise(
		Code("n = 3\nif n > 5:\n    await local.send('Many')\nawait local.send('Héllo\\n\"you\"')\nawait local.send(f'You have {n}.')\nawait local.send(str(n))",
			"1 / 0\nawait local.send('Too late')", `await local.send("{} left".format(n))`),
		cut, broken,
	)
	r := newRig(t, respond)
	s := newScreen(t)
	s.onDraft = func(text string) {
		if text == "{} left" || text == "Hello" { // These are the last that each reply writes.
			open()
		}
	}
	assert.Equal(t, []string{
		"sent: Héllo\n\"you\"", "sent: You have 3.", "confirmed with no draft: 3", "withdrawn: Many", "withdrawn: Too late",
		"confirmed with no draft: 3 left", "withdrawn: {} left", "withdrawn: Hello", "withdrawn: Hello",
	}, s.follow(r, r.prompt()))
}

func TestADraftIsWithdrawnIfItsReplyNeverEnds(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"interrupted":        func(r *rig) { r.wake(api.Wake{Text: "stop", Interrupt: true}) },
		"its worker stopped": (*rig).restartWorker,
		"terminated":         func(r *rig) { assert.NoError(r, temporal.TerminateWorkflow(r.ctx, r.name, "", "test")) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Sequence(heldBack(Code(`await local.send("Hello")`), nil)))
			s := newScreen(t)
			s.onDraft = func(text string) {
				if text == "Hello" {
					end(r)
				}
			}
			assert.Equal(t, []string{"withdrawn: Hello"}, s.follow(r, r.prompt()))
		})
	}
}

func TestSpeechThatCouldBeStoppedHasNoDraft(t *testing.T) {
	confirm := delivery.ReviewerFunc(func(context.Context, delivery.Message) (delivery.Verdict, error) {
		return delivery.Verdict{Status: store.SpeechConfirmed}, nil
	})
	for name, option := range map[string]worker.Option{
		"a rule":                profile(worker.Agent{Review: delivery.Policy{Rules: []delivery.Rule{{Match: regexp.MustCompile("never")}}}}),
		"a model":               profile(worker.Agent{Review: delivery.Policy{Model: &delivery.ModelReview{Instructions: "Be strict."}}}),
		"a person":              profile(worker.Agent{Review: delivery.Policy{Person: true}}),
		"a profile's reviewer":  profile(worker.Agent{Review: delivery.Policy{Reviewer: confirm}}),
		"the worker's reviewer": worker.WithReviewer(confirm),
	} {
		t.Run(name, func(t *testing.T) {
			respond, open := stepwise(Code(`await local.send("Hello")`))
			r := newRig(t, respond, option)
			s := newScreen(t)
			s.onChunk = sync.OnceFunc(open)
			lines := s.follow(r, r.prompt())
			require.Len(t, lines, 1)
			assert.Contains(t, lines[0], "with no draft: Hello")
		})
	}
}

func TestAChildsSpeechHasNoDraft(t *testing.T) {
	release := make(chan struct{})
	r := newRig(t, byPrompt(map[string][]Reply{
		"go":    {Code(`await runtime.spawn("child")`)},
		"child": {heldBack(Code(`await local.send("Hello")`), release)},
	}))
	parent := r.prompt()
	r.eventually("the child asks its model", func() bool {
		return slices.ContainsFunc(r.model.Requests(), func(request Request) bool { return asked(request) == "child" })
	})
	child, err := r.client.Attach(r.ctx, r.followUps(store.FollowUpAgent)[0].ID)
	require.NoError(t, err)
	s := newScreen(t)
	s.onChunk = sync.OnceFunc(func() { close(release) })
	assert.Equal(t, []string{"confirmed with no draft: Hello"}, s.follow(r, child))
	r.completes(parent)
}
