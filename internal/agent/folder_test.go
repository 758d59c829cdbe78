package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/internal/data/files"
	"github.com/dormouse/dormouse/internal/data/folder"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

func TestAFolderAndItsInstructionsSurviveCompactionAndAMove(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	for i := range 300 {
		require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), fmt.Append(nil, i), 0o600))
	}
	require.NoError(t, os.WriteFile(dir+"/AGENTS.md", []byte("Use tabs."), 0o600))
	copied, _, err := folder.Folders{Reader: files.Reader{Store: r.Store}}.Copy(r.ctx, r.run.Session, dir, textfile.UTF8)
	require.NoError(t, err)
	list, err := blobfile.PutLocal(r.ctx, r.Store, r.run.Session, copied)
	require.NoError(t, err)
	send := func(key string) {
		delivered, err := r.Deliver(r.ctx, r.run, agent.DeliverInput{Messages: []inbox.Message{{Key: key, Source: store.SourcePrompt, FilesBlob: list}}})
		require.NoError(t, err)
		r.inbox = delivered.Unread
	}
	send("folder")

	code := "import os\nos.remove('7')\nopen('8', 'w').write('new')\nos.mkdir('.git')\nopen('.git/x', 'w').close()"
	var last modeltest.Request
	r.serve(func(request modeltest.Request) modeltest.Reply {
		if isSummary(request) {
			return modeltest.Text("So far so good.")
		}
		last = request
		return modeltest.Code(code)
	})
	r.Meter.Models = map[string]llm.Facts{"p/m": {ContextWindow: 6000}}
	r.step()
	code = "print('word ' * 1000)"
	for !slices.Contains(r.purposes(), "compaction") {
		require.Less(t, r.steps, 20)
		r.step()
	}
	assert.Equal(t, []string{"8"}, r.settle(0).Files)

	r.moveHost()
	r.run.ID, r.steps = "next", 0
	_, err = r.Open(r.ctx, r.run, agent.OpenInput{})
	require.NoError(t, err)
	send("the same folder, too late")
	code = "print(len(os.listdir()), open('8').read(), open('299').read())"
	assert.Contains(t, r.step(), "301 new 299")
	assert.Contains(t, fmt.Sprint(last), "<AGENTS.md>\nUse tabs.\n</AGENTS.md>")
	assert.Contains(t, fmt.Sprint(last), "was not copied, as the session has a workspace already")
}
