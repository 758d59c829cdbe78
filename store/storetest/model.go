package storetest

import (
	"cmp"
	"slices"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// model is the plainest account of what a store keeps under one name.
type model struct {
	session    *store.Session // nil until it is claimed
	transcript []store.Event
	operations map[string][]store.Event
	chunks     []store.Chunk
	unread     []string
	delivered  map[string]bool
	executions map[string]store.Execution
}

func newModel() *model {
	return &model{operations: map[string][]store.Event{}, delivered: map[string]bool{}, executions: map[string]store.Execution{}}
}

func (m *model) check(fence store.Fence) error {
	switch {
	case m.session == nil:
		return store.ErrNotFound
	case m.session.Owner != fence.Run:
		return store.ErrNotOwner
	case m.session.Head != fence.Head, fence.Status != "" && m.session.Status != fence.Status:
		return store.ErrConflict
	}
	return nil
}

func (m *model) claim(name, run string, profile store.Profile) {
	if m.session == nil {
		m.session = &store.Session{Name: name, State: api.State{Status: api.StatusRunning}}
	}
	m.session.Owner = run
	m.session.Model = cmp.Or(profile.Model, m.session.Model)
	m.session.System = cmp.Or(profile.System, m.session.System)
}

func (m *model) delete() error {
	empty := m.session == nil && len(m.delivered) == 0
	*m = *newModel()
	if empty {
		return store.ErrNotFound
	}
	return nil
}

// append takes how many messages the commit reads, as their Seq is the back end's choice.
func (m *model) append(commit store.Commit, read int) ([]store.Event, error) {
	if earlier, done := m.operations[commit.Op]; done {
		return earlier, nil
	}
	if err := m.check(commit.Fence); err != nil {
		return nil, err
	}
	events := numbered(commit.Head, commit.Events)
	for _, event := range events {
		m.transcript = append(m.transcript, event)
		m.session.Head = event.Seq
		if request, ok := event.Body.(store.RequestUsage); ok {
			m.session.Usage.Merge(request.Sum())
			if m.isDrafting(event.ID) {
				m.session.Draft, m.chunks = nil, nil
			}
		}
	}
	if commit.Op != "" {
		m.operations[commit.Op] = events
	}
	if commit.State != nil {
		m.session.State = *commit.State
	}
	m.unread = m.unread[read:]
	delete(m.executions, commit.CloseExecution)
	return events, nil
}

func (m *model) startDraft(fence store.Fence, draft store.Draft) error {
	if err := m.check(fence); err != nil {
		return err
	}
	if m.session.Draft != nil && !m.isDrafting(draft.ID) {
		return store.ErrConflict
	}
	m.session.Draft, m.chunks = &draft, nil
	return nil
}

func (m *model) isDrafting(id string) bool {
	return m.session != nil && m.session.Draft != nil && m.session.Draft.ID == id
}

func (m *model) deliver(keys []string) {
	for _, key := range keys {
		if !m.delivered[key] {
			m.delivered[key], m.unread = true, append(m.unread, key)
		}
	}
}

func (m *model) begin(fence store.Fence, execution store.Execution) error {
	err := m.check(fence)
	if _, open := m.executions[execution.ID]; err == nil && !open {
		m.executions[execution.ID] = execution
		m.session.Kernel = cmp.Or(execution.Kernel, m.session.Kernel)
	}
	return err
}

func (m *model) record(id string, call store.Call) error {
	execution, open := m.executions[id]
	if !open {
		return store.ErrNotFound
	}
	i, found := slices.BinarySearchFunc(execution.Calls, call.Seq, func(c store.Call, seq int) int { return c.Seq - seq })
	if !found {
		execution.Calls = slices.Insert(execution.Calls, i, call)
		m.executions[id] = execution
	}
	return nil
}
