package link_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/server/link"
)

func TestWorkflowsIDStaysOneNameInALinkInMarkdown(t *testing.T) {
	const escaped = "a%29%20%5Bb%5D%28c%2F%23%2B"
	for workflowType, want := range map[string]string{
		api.WorkflowAgentTurn: "http://c/#/sessions/" + escaped,
		api.WorkflowHold:      "http://c/#/inbox/" + escaped,
		api.WorkflowBatch:     "http://c/#/batches/" + escaped,
		api.WorkflowScheduler: "",
	} {
		assert.Equal(t, want, link.Workflow("http://c", workflowType, "a) [b](c/#+"))
	}
}
