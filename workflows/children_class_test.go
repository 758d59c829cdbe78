package workflows_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestAChildsResultMeetsTheValidatorsOfItsClass(t *testing.T) {
	python := testenv.SciencePython(t)
	r := newRig(t, byPrompt(map[string][]Reply{
		"go": {Code(`open("rules.py", "w").write("def even(n):\n    assert n % 2 == 0, 'must be even'\n    return n * 10")
import decimal, pydantic, rules
class Count(pydantic.BaseModel):
    n: int
    due: decimal.Decimal = 0
    @pydantic.field_validator("n")
    @classmethod
    def check(cls, n):
        return rules.even(n)
child = await runtime.spawn("count", result_schema=Count)
await runtime.wait()`), Code(`await runtime.finish((await runtime.result(child)).output)`)},
		"count": {Code(`await runtime.finish({"n": 7})`), Code("from decimal import Decimal\n" + `await runtime.finish({"n": 8, "due": Decimal("12345678901234567.89")})`)},
	}))
	r.config.Python = python
	r.restartWorker()

	assert.JSONEq(t, `{"n": 80, "due": "12345678901234567.89"}`, string(r.completes(r.prompt()).Output))
	assert.True(t, slices.ContainsFunc(r.model.Requests(), func(request Request) bool { return strings.Contains(request.Last().Content, "must be even") }))
}
