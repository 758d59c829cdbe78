package e2e_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestChangesToAFolderAreShownAndAppliedOnce(t *testing.T) {
	t.Parallel()
	dir := files{".gitignore": "*.log\n", "a": "1\n", "secret.log": "x"}.write(t)
	u := newUser(t,
		writes("assert sorted(os.listdir()) == ['.gitignore', 'a', 'data']\nwrite('a', '2\\x1b\\n')\nwrite('new', '')\nwrite('out.log', '')"), ends,
		writes("write('a', '1\\n')"), ends)
	u.expect(0, "run", "-s", u.session, "--dir", dir, "--file", files{"data": "d"}.write(t)+"/data", "--nudge=false", "go")

	diff := u.expect(0, "diff", u.session)
	assert.Contains(t, diff.Stdout, "--- a/a\n+++ b/a\n@@ -1,1 +1,1 @@\n-1\n+2\x1b\n")
	assert.Contains(t, diff.Stderr, "left out out.log (git ignores it)")
	assert.Equal(t, diff.Stdout, parse[object](t, u.elsewhere().expect(0, "diff", u.session, "--json").Stdout)["patch"])

	require.NoError(t, os.WriteFile(dir+"/new", []byte("mine"), 0o600))
	assert.Contains(t, u.expect(1, "apply", u.session).Stderr, "cannot change new")
	require.NoError(t, os.Remove(dir+"/new"))
	u.expect(0, "apply", u.session)
	assert.Equal(t, files{".gitignore": "*.log\n", "a": "2\x1b\n", "new": "", "secret.log": "x"}, filesIn(t, dir))
	assert.Contains(t, u.expect(0, "apply", u.session).Stdout, "nothing to apply")

	u.expect(2, "run", "-s", u.session, "--dir", t.TempDir(), "again")
	u.expect(0, "run", "-s", u.session, "--dir", dir, "--nudge=false", "again")
	u.expect(0, "fork", u.session, u.session+"-fork")
	u.expect(0, "rm", u.session)
	applied := parse[object](t, u.expect(0, "apply", u.session+"-fork", "--json").Stdout)
	assert.Equal(t, []any{object{"path": "a", "change": "modified"}}, applied["files"])
	assert.Equal(t, "1\n", filesIn(t, dir)["a"])
}
