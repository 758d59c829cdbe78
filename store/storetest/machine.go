package storetest

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/store"
)

var modelTests = []test{
	{"AnySequenceOfCallsAgreesWithTheModel", func(t *testing.T, s fixture) {
		sequence := 0
		seeded.Check(t, func(t *rapid.T) {
			sequence++
			m := &machine{s: fixture{Store: s.Store, t: t, ctx: s.ctx}, models: map[string]*model{}}
			for _, name := range []string{"alice", "bob"} {
				name += strconv.Itoa(sequence)
				m.names, m.models[name] = append(m.names, name), newModel()
			}
			t.Repeat(rapid.StateMachineActions(m))
		})
	}},
}

// Ids are few, so that calls often collide.
var (
	ids       = []string{"a", "b", "c"}
	anyID     = rapid.SampledFrom(ids)
	anyIDOrNo = rapid.SampledFrom(append([]string{""}, ids...))
	anyBody   = rapid.SampledFrom([]store.Body{
		store.UserMessage{Text: "hello"}, store.RequestUsage{}, store.RequestUsage{Usage: &api.Tokens{InputTokens: 3, OutputTokens: 2}},
	})
)

// machine makes each call on both a store and its model. Its exported methods are rapid's actions.
type machine struct {
	s      fixture
	names  []string
	models map[string]*model
}

func (m *machine) pick(t *rapid.T) (string, *model) {
	name := rapid.SampledFrom(m.names).Draw(t, "session")
	return name, m.models[name]
}

// pickFence gives a fence that is usually right.
func (m *machine) pickFence(t *rapid.T) (store.Fence, *model) {
	name, model := m.pick(t)
	if model.session == nil || rapid.IntRange(0, 5).Draw(t, "luck") == 5 {
		return store.Fence{Session: name, Run: anyID.Draw(t, "run"), Head: rapid.Int64Range(0, 3).Draw(t, "head")}, model
	}
	status := rapid.SampledFrom([]api.Status{"", model.session.Status, model.session.Status, api.StatusRunning}).Draw(t, "status")
	return store.Fence{Session: name, Run: model.session.Owner, Head: model.session.Head, Status: status}, model
}

func (m *machine) Claim(t *rapid.T) {
	name, model := m.pick(t)
	run, profile := anyID.Draw(t, "run"), store.Profile{Model: anyIDOrNo.Draw(t, "model"), System: anyIDOrNo.Draw(t, "system")}
	model.claim(name, run, profile)
	_, err := m.s.Claim(m.s.ctx, name, run, profile)
	require.NoError(t, err)
}

func (m *machine) Delete(t *rapid.T) {
	name, model := m.pick(t)
	if rapid.IntRange(0, 3).Draw(t, "luck") < 3 {
		t.Skip("most sessions should live long")
	}
	require.ErrorIs(t, m.s.DeleteSession(m.s.ctx, name), model.delete())
}

func (m *machine) Append(t *rapid.T) {
	fence, model := m.pickFence(t)
	commit := store.Commit{
		Fence:          fence,
		Op:             anyIDOrNo.Draw(t, "op"),
		Events:         events(rapid.SliceOfN(anyBody, 0, 3).Draw(t, "bodies")...),
		CloseExecution: anyIDOrNo.Draw(t, "close"),
	}
	if draft := anyIDOrNo.Draw(t, "draft"); draft != "" {
		commit.Events = append(commit.Events, usageOf(draft))
	}
	if step := rapid.IntRange(0, 3).Draw(t, "step"); step > 0 {
		commit.State = &api.State{Status: api.StatusYielded, Step: step}
	}
	read := rapid.IntRange(0, len(model.unread)).Draw(t, "read")
	if read > 0 {
		commit.ReadThrough = m.s.inbox(fence.Session)[read-1].Seq
	}
	want, wantErr := model.append(commit, read)
	got, err := m.s.Append(m.s.ctx, commit)
	require.ErrorIs(t, err, wantErr)
	require.Equal(t, want, orNil(got))
}

func (m *machine) StartDraft(t *rapid.T) {
	fence, model := m.pickFence(t)
	draft := store.Draft{ID: anyID.Draw(t, "draft")}
	require.ErrorIs(t, m.s.StartDraft(m.s.ctx, fence, draft), model.startDraft(fence, draft))
}

func (m *machine) ExtendDraft(t *rapid.T) {
	name, model := m.pick(t)
	id, chunks := anyID.Draw(t, "draft"), rapid.SliceOfN(rapid.Map(anyID, chunk), 0, 3).Draw(t, "chunks")
	if model.isDrafting(id) {
		model.chunks = append(model.chunks, chunks...)
	}
	require.NoError(t, m.s.ExtendDraft(m.s.ctx, name, id, chunks))
}

func (m *machine) Deliver(t *rapid.T) {
	name, model := m.pick(t)
	keys := rapid.SliceOfN(rapid.StringMatching(`[a-h]`), 0, 3).Draw(t, "keys")
	model.deliver(keys)
	require.Equal(t, len(model.unread) > 0, m.s.deliver(name, keys...) > 0)
}

func (m *machine) BeginExecution(t *rapid.T) {
	fence, model := m.pickFence(t)
	execution := store.Execution{ID: anyID.Draw(t, "execution"), Kernel: anyIDOrNo.Draw(t, "kernel")}
	_, err := m.s.BeginExecution(m.s.ctx, fence, execution)
	require.ErrorIs(t, err, model.begin(fence, execution))
}

func (m *machine) RecordCall(t *rapid.T) {
	name, model := m.pick(t)
	id, c := anyID.Draw(t, "execution"), call(rapid.IntRange(0, 2).Draw(t, "seq"), anyID.Draw(t, "reply"))
	_, err := m.s.RecordCall(m.s.ctx, name, id, c)
	require.ErrorIs(t, err, model.record(id, c))
}

// Check runs after each action, and compares all that can be read.
func (m *machine) Check(t *rapid.T) {
	for _, name := range m.names {
		model := m.models[name]
		session, err := m.s.Session(m.s.ctx, name)
		if model.session == nil {
			require.ErrorIs(t, err, store.ErrNotFound)
		} else {
			session.ID, session.CreatedAt, session.UpdatedAt = "", time.Time{}, time.Time{}
			require.Equal(t, *model.session, session)
		}
		require.Equal(t, model.transcript, orNil(m.s.transcript(name)))
		require.Equal(t, orNil(model.unread), m.s.unread(name))
		for _, id := range ids {
			m.checkID(t, name, id)
		}
	}
}

func (m *machine) checkID(t *rapid.T, name, id string) {
	model := m.models[name]
	require.Equal(t, model.operations[id], orNil(m.s.committed(name, id)))

	if chunks := m.s.chunks(name, id, 0); model.isDrafting(id) {
		require.Equal(t, model.chunks, orNil(chunks))
	} else {
		require.Empty(t, chunks)
	}

	execution, err := m.s.Execution(m.s.ctx, name, id)
	if want, open := model.executions[id]; open {
		require.Equal(t, want, execution)
	} else {
		require.ErrorIs(t, err, store.ErrNotFound)
	}
}
