package workflows_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestTypedTaskShowsTheModelItsErrorAndAsksAgain(t *testing.T) {
	r := scripted(t, modeltest.Text(`{"n": "one"}`), modeltest.Text("<think>{\"n\": 0}</think>Here:\n```json\n{\"n\": 1, \"s\": \"```\"}\n```"))

	result := r.runChain(chainOf(typed(task("count"))))

	assert.Equal(t, "{\"n\":1,\"s\":\"```\"}", result.Tasks[0].Result) //nolint:testifylint // It must be compact too.
	assert.JSONEq(t, result.Tasks[0].Result, string(result.Output))
	requests := r.model.Requests()
	assert.Contains(t, requests[0].Messages[0].Content, numberSchema)
	assert.Contains(t, string(requests[0].Body), `"response_format"`)
	assert.Contains(t, requests[1].Last().Content, "integer")
}

func TestReplyThatIsNoResultFailsTheTaskAfterItsAttempts(t *testing.T) {
	cut := modeltest.Reply{Content: `{"n": 1}`, FinishReason: "length"}
	for name, c := range map[string]struct {
		task  api.Task
		reply modeltest.Reply
		want  string
	}{
		"prose":         {typed(task("a")), modeltest.Text("no idea"), "JSON"},
		"cut and typed": {typed(task("a")), cut, "raise max_tokens"},
		"cut":           {task("a"), cut, "raise max_tokens"},
		"empty":         {task("a"), modeltest.Text(" "), "it is empty"},
		"stray call":    {task("a"), modeltest.Code("1"), "calls a tool"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(modeltest.Request) modeltest.Reply { return c.reply })
			assert.Contains(t, r.fails(r.launch(api.WorkflowChain, chainOf(c.task)), api.ErrorResult), c.want)
			assert.Len(t, r.prompts(), defaults.MaxAttempts)

			r.fails(r.launch(api.WorkflowChain, api.ChainInput{Resume: true}), api.ErrorResult)
			requests := r.model.Requests()
			require.Len(t, requests, 2*defaults.MaxAttempts)
			assert.Equal(t, requests[0].Messages, requests[defaults.MaxAttempts].Messages, "a resumed task starts clean")
		})
	}
}

func TestServerWithNoStructuredOutputIsAskedWithoutIt(t *testing.T) {
	r := newRig(t, func(request modeltest.Request) modeltest.Reply {
		if strings.Contains(string(request.Body), `"response_format"`) {
			return modeltest.Refusal(400, "This response_format type is unavailable now")
		}
		return modeltest.Text(`{"n": 1}`)
	})
	r.runChain(chainOf(typed(task("a")), typed(task("b"))))
	assert.Equal(t, []string{"a", "a", "b"}, r.prompts())
}

func TestPydanticClassComesFromAnAllowedModule(t *testing.T) {
	r := scripted(t, modeltest.Text(`{"title": 1}`), modeltest.Text(`{"title": "Sleep"}`))
	source := "import pydantic\nclass Book(pydantic.BaseModel):\n    title: str\n"
	require.NoError(t, os.WriteFile(filepath.Join(r.dir, "shapes.py"), []byte(source), 0o600))
	r.config.Python, r.config.ResultModules, r.config.ResultPath = testenv.SciencePython(t), []string{"shapes"}, []string{r.dir}
	r.restartWorker()
	book := task("book")
	book.ResultModuleName, book.ResultClassName = "shapes", "Book"

	result := r.runChain(chainOf(book))

	assert.JSONEq(t, `{"title": "Sleep"}`, result.Tasks[0].Result)
	assert.Contains(t, string(result.Tasks[0].ResultSchema), `"required":["title"]`)
}

func TestValidatorsFailureIsAskedAgainAndOneThatCannotRunIsRefused(t *testing.T) {
	r := scripted(t, modeltest.Text(`{"title": "sleep"}`), modeltest.Text(`{"title": "Sleep"}`))
	source := `import pydantic
class Book(pydantic.BaseModel):
    title: str
    def model_post_init(self, _):
        assert self.title.istitle(), "a title has capitals"
`
	require.NoError(t, os.WriteFile(filepath.Join(r.dir, "shapes.py"), []byte(source), 0o600))
	r.config.Python, r.config.ResultModules, r.config.ResultPath = testenv.SciencePython(t), []string{"shapes"}, []string{r.dir}
	r.restartWorker()
	book := task("book")
	book.ResultModuleName, book.ResultClassName = "shapes", "Book"

	result := r.runChain(chainOf(book))

	assert.JSONEq(t, `{"title": "Sleep"}`, result.Tasks[0].Result)
	assert.Contains(t, r.model.Requests()[1].Last().Content, "a title has capitals")

	book.ResultModuleName, book.ResultSchema, book.ResultValidators = "elsewhere", result.Tasks[0].ResultSchema, result.Tasks[0].ResultValidators
	assert.Contains(t, r.fails(r.launch(api.WorkflowChain, chainOf(book)), api.ErrorInvalidInput), "cannot run the validators of Book")
}
