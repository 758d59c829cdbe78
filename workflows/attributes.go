package workflows

import (
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/dormouse/dormouse/api"
)

// index is a turn's search attributes.
type index struct {
	status api.Status
	agent  string
}

var (
	statusAttribute = temporal.NewSearchAttributeKeyKeyword(api.AttributeStatus)
	agentAttribute  = temporal.NewSearchAttributeKeyKeyword(api.AttributeAgent)
)

// enter is how the turn's state changes, so that the Web UI can filter on it.
func (t *turn) enter(state api.State) {
	t.state = state
	now := index{state.Status, t.session.Agent}
	if !t.session.Indexed || now == t.indexedAs {
		return
	}
	updates := []temporal.SearchAttributeUpdate{statusAttribute.ValueSet(string(now.status))}
	if now.agent != t.indexedAs.agent {
		updates = append(updates, agentAttribute.ValueSet(now.agent))
	}
	if err := workflow.UpsertTypedSearchAttributes(t.books, updates...); err != nil {
		workflow.GetLogger(t.books).Warn("could not set the search attributes", "error", err)
	}
	t.indexedAs = now
}
