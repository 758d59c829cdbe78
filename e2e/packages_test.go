package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/testkit/indextest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestRunningEngineTakesAPackageWhichChildrenAndForksKeep(t *testing.T) {
	t.Parallel()
	index := indextest.New(t, indextest.Package{Name: "jam", Version: "1.0"})
	model := modeltest.New(t, takesDictation)
	u := user{t, testenv.NewEnv(t).With(index.Env()...).With("OPENAI_BASE_URL="+model.URL, "DORMOUSE_MODEL=openai/m"), "s"}
	u.expect(0, "run", "-s", "asleep", "--detach", dictate("await runtime.wait()"))

	assert.Contains(t, u.expect(2, "run", "-s", u.session, "--package", "jelly", "hi").Stderr, "jelly was not found")
	first := u.expect(0, "run", "-s", u.session, "--package", "jam", "--step-timeout", "1h", dictate("import jam"))
	assert.Contains(t, first.Stderr, "packages · jam==1.0")

	index.Add(indextest.Package{Name: "jam", Version: "2.0"})
	const child = `h = await runtime.spawn("Run these:\nimport jam; await runtime.finish(jam.__version__)\n# end"); await runtime.wait()`
	u.expect(0, "run", "-s", u.session, dictate(child))
	assert.Contains(t, u.expect(0, "show", u.session).Stdout, `Its output: "1.0"`)

	fork := u.fork("-fork")
	assert.Equal(t, "1.0\n", fork.expect(0, "run", "-s", fork.session, dictate("await local.send(jam.__version__)")).Stdout)
	assert.Equal(t, []any{"jam==1.0"}, parse[object](t, fork.expect(0, "show", fork.session, "--json").Stdout)["packages"])
}
