package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestTemplatesAndChainsAreKeptWithNoEngine(t *testing.T) {
	t.Parallel()
	u := &chainUser{user: user{t, testenv.NewEnv(t), ""}, dir: t.TempDir()}
	good := u.save("brief.yaml", "name: brief\ndescription: \"One\\e[2J line\"\nmodel: ollama/qwen3\nuser_prompt_default: Condense {text}\n")
	chain := u.save("chain.yaml", "name: short\ntasks: [{template_name: brief}]\n")

	assert.Contains(t, u.expect(2, "template", "add", good, u.save("bad.yaml", "name: bad\nprompt: x\n")).Stderr, `"prompt"`)
	assert.JSONEq(t, `[]`, u.expect(0, "template", "ls", "--json").Stdout, "one bad file saves none")
	assert.Contains(t, u.expect(2, "chain", "add", chain).Stderr, "template add")

	added := u.expect(0, "template", "add", good)
	assert.Equal(t, testenv.Result{Stdout: "saved template brief\n"}, added)
	assert.Regexp(t, `brief +ollama/qwen3 +One␛\[2J line`, u.expect(0, "template", "ls").Stdout)
	assert.Contains(t, u.expect(0, "template", "show", "brief").Stdout, "Condense {text}")
	assert.Contains(t, u.expect(0, "__complete", "template", "rm", "b").Stdout, "brief\t")
	u.expect(0, "template", "add", u.save("again.json", u.expect(0, "template", "show", "brief", "--json").Stdout))

	assert.Equal(t, testenv.Result{Stdout: "saved chain short\n"}, u.expect(0, "chain", "add", chain))
	assert.Regexp(t, `short +1`, u.expect(0, "chain", "ls").Stdout)
	assert.Equal(t, "short", parse[object](t, u.expect(0, "chain", "show", "short", "--json").Stdout)["name"])
	assert.Equal(t, "removed chain short\n", u.expect(0, "chain", "rm", "short").Stdout)

	u.expect(0, "template", "rm", "brief")
	assert.Contains(t, u.expect(2, "template", "show", "brief").Stderr, "template ls")
	u.expect(2, "template", "list-all")
}
