package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestOutAndCpGiveFilesAsTheyWereSent(t *testing.T) {
	t.Parallel()
	u, out := newUser(t, writes(`write('d/report', 'first'); write('run.sh', 'true'); os.chmod('run.sh', 0o755); write('gone', 'kept')
await local.send('one', files=['d/report', 'run.sh', 'gone'])
write('d/report', 'second')
await local.send('two', files=['d/report'])
write('d/report', 'third'); os.remove('gone')`), ends), t.TempDir()

	run := u.expect(0, "run", "-s", u.session, "--out", out, "--json", "go")

	assert.Equal(t, []any{"d/report", "gone", "run.sh"}, parse[object](t, run.Stdout)["sent"])
	first := u.show().values("speech", "id")[0].(string)
	assert.Equal(t, files{"d/report": "second", "run.sh": "true", "gone": "kept", first + "/d/report": "first", "unsent/d/report": "third"}, filesIn(t, out))
	script, err := os.Stat(out + "/run.sh")
	require.NoError(t, err)
	assert.NotZero(t, script.Mode()&0o100, "it can still be run")

	fork := u.fork("-fork")
	u.expect(0, "rm", u.session)
	first = fork.show().values("speech", "id")[0].(string)
	assert.Contains(t, fork.expect(0, "show", fork.session).Stdout, "d/report (5 B), run.sh (4 B), gone (4 B) · dormouse cp "+fork.session+":"+first+" .")
	out = t.TempDir() + "/new"
	fork.expect(0, "cp", fork.session+":"+first, out)
	assert.Equal(t, files{"d/report": "first", "run.sh": "true", "gone": "kept"}, filesIn(t, out))
	assert.Equal(t, "first", fork.expect(0, "cp", fork.session+":"+first+"/d/report", "-").Stdout)
}

// A posting is what a webhook was sent, in the standard form or in Slack's.
type posting struct {
	Type string
	Data struct {
		Text  string
		Files []struct {
			Path    string
			Size    int
			Content []byte
		}
	}
	Text string
}

func (p posting) String() string {
	words := []string{p.Type, p.Data.Text}
	for _, file := range p.Data.Files {
		words = append(words, fmt.Sprintf("%s:%d=%s", file.Path, file.Size, file.Content))
	}
	return strings.Join(words, " ")
}

// receivePostings returns a webhook's URL, and a function that waits for its next posting.
func receivePostings(t *testing.T) (url string, next func() posting) {
	t.Helper()
	postings := make(chan posting, 10)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var p posting
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&p))
		postings <- p
	}))
	t.Cleanup(server.Close)
	return server.URL, func() (p posting) {
		select {
		case p = <-postings:
		case <-time.After(testenv.Timeout):
			t.Fatal("nothing was posted")
		}
		return p
	}
}

func TestFilesGoThroughReviewToWebhooks(t *testing.T) {
	t.Parallel()
	model := modeltest.New(t, modeltest.Script(writes(`write('leak', 'the password is hazel')
print(await local.send('leak', files=['leak']))
write('report', 'draft'); write('big', 'x' * (11 << 20))
await local.send('see', files=['big', 'report'])
write('report', 'changed'); os.remove('big')`), ends))
	appURL, app := receivePostings(t)
	teamURL, team := receivePostings(t)
	e := testenv.Serve(t, testenv.Options{
		Env: []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL, "HOOK_SECRET=whsec_" + strings.Repeat("A", 32)},
		Config: fmt.Sprintf(`
agents: {default: {review: {rules: [{reject: password}], person: true}}}
webhooks: {app: {url: %q, secret_env: HOOK_SECRET, events: [speech]}, team: {format: slack, url: %q, events: [held]}}`, appURL, teamURL),
	})
	u := user{t, e.Env, "alice"}

	u.expect(0, "run", "-s", u.session, "go")

	assert.Equal(t, []any{"rejected", "held"}, u.show().values("speech", "status"))
	hold := u.show().values("speech", "id")[1].(string)
	assert.Contains(t, team().Text, "dormouse cp alice:"+hold+" DIR\n\nsee\n\nFiles: big, report")
	assert.Contains(t, u.expect(0, "held").Stdout, "big (11 MiB), report (5 B) · dormouse cp alice:"+hold)
	assert.Equal(t, "draft", u.expect(0, "cp", "alice:"+hold+"/report", "-").Stdout)

	e.Kill()
	require.NoError(t, e.Restart())
	u.expect(0, "approve", hold, "--text", "edited", "--by", "bo")

	assert.Equal(t, "speech edited big:11534336= report:5=draft", app().String())
	assert.Equal(t, []string{"confirmed edited bo"}, verdicts(u, 1))
	sent := u.show().values("speech", "files")
	assert.Equal(t, sent[1], sent[2], "the verdict has the files that were held")
}
