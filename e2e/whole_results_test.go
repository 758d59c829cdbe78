package e2e_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestALargeWorkspaceIsCopiedWholeOrTheCommandFails(t *testing.T) {
	t.Parallel()
	u := newUser(t,
		writes("for n in range(10_001): open(str(n), 'w').close()"), ends,
		writes("write('later/report', 'x')\nopen(b'later/\\xff', 'w').close()"), ends)
	out := t.TempDir()
	u.expect(0, "run", "-s", u.session, "--out", out, "--nudge=false", "go")
	assert.Len(t, filesIn(t, out), 10_001)

	out = t.TempDir()
	assert.Contains(t, u.expect(1, "run", "-s", u.session, "--out", out, "again").Stderr, "is not UTF-8")
	assert.Equal(t, files{"later/report": "x"}, filesIn(t, out))

	const why = "is not UTF-8"
	assert.Contains(t, u.expect(1, "fork", u.session, u.session+"-fork").Stderr, why)
	u.expect(0, "rm", u.session+"-fork")
	out = t.TempDir()
	assert.Contains(t, u.elsewhere().expect(1, "cp", u.session+":.", out).Stderr, why)
	assert.Len(t, filesIn(t, out), 10_002)
	archive := filepath.Join(t.TempDir(), "backup.tgz")
	assert.Regexp(t, u.session+".*"+why, u.elsewhere().expect(1, "backup", archive).Stderr)
	assert.FileExists(t, archive)
}

func TestLinksAndPipesFailNoCopy(t *testing.T) {
	t.Parallel()
	u := newUser(t, writes("import venv\nvenv.create('env', symlinks=True)\nos.mkfifo('pipe')"), ends)
	out := t.TempDir()
	ran := u.expect(0, "run", "-s", u.session, "--out", out, "--nudge=false", "go")
	assert.Contains(t, ran.Stderr, "left out env/bin/python3 (it is a link to ")
	assert.Contains(t, ran.Stderr, "left out pipe (it is a pipe")
	assert.FileExists(t, filepath.Join(out, "env/pyvenv.cfg"))
	u.expect(0, "fork", u.session, u.session+"-fork")
	assert.NotContains(t, u.elsewhere().pipe("", "backup", filepath.Join(t.TempDir(), "backup.tgz")).Stderr, u.session)
}

const evenStars = `from pydantic import BaseModel, field_validator

class Rating(BaseModel):
    stars: int

    @field_validator("stars")
    @classmethod
    def even(cls, stars):
        if stars % 2:
            raise ValueError("must be even")
        return stars
`

func TestAClassBesideTheChainFileHasItsValidatorsRun(t *testing.T) {
	t.Parallel()
	python := testenv.SciencePython(t)
	u := &chainUser{user: newUser(t, modeltest.Text(`{"stars": 3}`), modeltest.Text(`{"stars": 4}`)), dir: t.TempDir()}
	chain := u.save("c.yaml", `{name: c, tasks: [{result_module_name: shapes, result_class_name: Rating, template: {name: t, user_prompt_default: rate it}}]}`)
	run := func(module string) (output object, stderr string) {
		u.save("shapes.py", module)
		ran := u.expect(0, "chain", "run", chain, "--id", u.session, "--python", python)
		return parse[object](t, ran.Stdout), ran.Stderr
	}

	output, _ := run(evenStars)
	require.Equal(t, object{"stars": 4.0}, output)

	_, stderr := run(evenStars + "# No validator has changed.\n")
	assert.Contains(t, stderr, "kept from before")
	output, _ = run(strings.Replace(evenStars, "return stars", "return stars * 10", 1))
	assert.Equal(t, object{"stars": 40.0}, output)
}
