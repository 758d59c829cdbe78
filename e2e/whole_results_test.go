package e2e_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAWorkspacePastTheLimitIsCopiedWholeOrTheCommandFails(t *testing.T) {
	t.Parallel()
	u := newUser(t,
		writes("for n in range(10_001): open(str(n), 'w').close()"), ends,
		writes("write('later/report', 'x')\nos.symlink('report', 'later/link')"), ends)
	out := t.TempDir()
	u.expect(0, "run", "-s", u.session, "--out", out, "--nudge=false", "go")
	assert.Len(t, filesIn(t, out), 10_001)

	out = t.TempDir()
	assert.Contains(t, u.expect(1, "run", "-s", u.session, "--out", out, "again").Stderr, "left out later/link (it is a link to report)")
	assert.Equal(t, files{"later/report": "x"}, filesIn(t, out))

	const why = "past the limit of 10000 files"
	assert.Contains(t, u.expect(1, "fork", u.session, u.session+"-fork").Stderr, why)
	u.expect(0, "rm", u.session+"-fork")
	assert.Contains(t, u.elsewhere().expect(1, "cp", u.session+":later/report", "-").Stderr, why)
	archive := filepath.Join(t.TempDir(), "backup.tgz")
	assert.Regexp(t, u.session+".*"+why, u.elsewhere().expect(1, "backup", archive).Stderr)
	assert.FileExists(t, archive)
}
