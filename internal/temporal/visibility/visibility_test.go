package visibility

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// What a real Temporal makes of these is tested in e2e.
func TestQueryHoldsOnlyThePlainStartOfAText(t *testing.T) {
	for text, want := range map[string]string{
		"é 100%_":       "WorkflowId = 'é 100%_'",
		"a' OR '1'='1":  "WorkflowId STARTS_WITH 'a'",
		`CORP\alice`:    "WorkflowId STARTS_WITH 'CORP'",
		"why?":          "WorkflowId STARTS_WITH 'why'",
		"a\tb":          "WorkflowId STARTS_WITH 'a'",
		"a\xffb":        "WorkflowId STARTS_WITH 'a'",
		`"quoted" name`: "WorkflowId IS NOT NULL",
	} {
		assert.Equal(t, want, Query{Attribute: WorkflowID, Text: text}.superset())
	}
}
