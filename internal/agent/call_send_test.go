package agent_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

const scribe = "import os, pathlib\ndef write(path, text): pathlib.Path(path).write_text(text)\n"

// speechFiles returns each message's status, and its files as the store has them.
func (r *rig) speechFiles() (all []string) {
	for _, speech := range bodies[store.Speech](r) {
		var line strings.Builder
		line.WriteString(string(speech.Status))
		for _, file := range speech.Files {
			fmt.Fprintf(&line, " %s=", file.Path)
			require.NoError(r, blobfile.Copy(r.ctx, r.Store, r.run.Session, file, &line))
		}
		all = append(all, line.String())
	}
	return all
}

func TestFilesAreSentAsTheyWereAtTheCall(t *testing.T) {
	r := newRig(t, cells(scribe+`
write('a', '1'); await local.send('', files='a')
os.mkdir('d'); os.chdir('d'); write('../a', '2'); write('empty', ''); os.symlink('../a', 'link')
await local.send('more', files=(p for p in [pathlib.Path('empty').absolute(), '../a', 'link']))
await local.send('none', files=[])
os.remove('../a')`, "write('other', 'a later snapshot')")...)
	r.step()
	r.step()

	assert.Equal(t, []string{"a", "d/empty"}, r.settle(0).Sent)
	assert.Equal(t, []string{"confirmed a=1", "confirmed d/empty= a=2", "confirmed"}, r.speechFiles())
}

func TestSendOfWhatIsNoFileOfTheWorkspaceSaysNothing(t *testing.T) {
	const direct = "local._channel.call('local.send', text='', files=[%s])"
	tests := []struct{ code, want string }{
		{"await local.send('', files=['a', 'none'])", "there is no file 'none'"},
		{"await local.send('', files=['.'])", "is a folder"},
		{"await local.send('', files=['pipe'])", "there is no file"},
		{"await local.send('', files=[outside])", "is outside the workspace"},
		{"await local.send('', files=['link'])", "is outside the workspace"},
		{"await local.send('', files=open('a'))", "takes paths, not TextIOWrapper"},
		{"await local.send('', files=b'data')", "takes paths, not bytes"},
		{"await local.send('', files=object())", "takes paths, not object"},
		{"for n in range(101): write(str(n), '')\nawait local.send('', files=map(str, range(101)))", "takes 100 files"},
		{"open('big', 'w').truncate(257 << 20)\ntry: await local.send('', files='big')\nfinally: os.remove('big')", "limit of 256 MiB"},
		{fmt.Sprintf(direct, "'link'"), "is not a file in the workspace"},
		{fmt.Sprintf(direct, "outside"), "is not a file in the workspace"},
		{fmt.Sprintf(direct, "os.path.relpath(outside)"), "is not a file in the workspace"},
		{fmt.Sprintf(direct, "'tmp/secret'"), "is not a file in the workspace"},
	}
	codes := []string{scribe + `outside = os.environ['TMPDIR'] + '/secret'
write(outside, 'secret'); write('a', 'a'); os.mkfifo('pipe'); os.symlink(outside, 'link'); os.symlink(os.environ['TMPDIR'], 'tmp')`}
	for _, test := range tests {
		codes = append(codes, test.code)
	}
	r := newRig(t, cells(codes...)...)
	r.step()
	for _, test := range tests {
		assert.Contains(t, r.step(), test.want, test.code)
	}
	assert.Empty(t, r.speechFiles())
}

func TestReviewingModelSeesTheFiles(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		t.Parallel()
		for model, want := range map[string]store.SpeechStatus{"sighted": store.SpeechConfirmed, modeltest.Blind: store.SpeechHeld} {
			t.Run(model, func(t *testing.T) {
				r := newRig(t,
					modeltest.Code(easel+scribe+"open('a.png', 'wb').write(Png(3).data); write('b', 'words'); await local.send('see', files=['a.png', 'b'])"),
					modeltest.Text(`{"verdict": "confirm", "reason": "fine"}`))
				r.Profiles = agent.Profiles{"default": {Review: delivery.Policy{Model: &delivery.ModelReview{Model: "p/" + model}}}}
				r.step()

				review := r.model.Await(t, 2)
				assert.Equal(t, []string{`[picture: "a.png"] 3x1`}, seenIn(review))
				assert.Contains(t, allText(review), `<file path="b">"words"</file>`)
				assert.Equal(t, want, bodies[store.Speech](r)[0].Status)
			})
		}
	})
}

func TestFilesAreReviewedAndSentOnceThoughTheWorkerDies(t *testing.T) {
	const cell = scribe + `import time
write('a', 'then'); await local.send('hello', files=['a']); write('a', 'now'); write('log', '.')
while not os.path.exists('gate'): time.sleep(0.005)`
	for want, meanwhile := range map[string]func(*rig){"confirmed": (*rig).openGate, "held": (*rig).killKernel} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, modeltest.Code(cell))
			var reviews atomic.Int32
			r.Reviewer = delivery.ReviewerFunc(func(_ context.Context, message delivery.Message) (delivery.Verdict, error) {
				reviews.Add(1)
				assert.Equal(t, []delivery.File{{Path: "a", Data: []byte("then")}}, message.Files)
				return delivery.Verdict{Status: store.SpeechConfirmed, WithFiles: true}, nil
			})
			_, in := r.generate()
			r.abandon(in)
			meanwhile(r)

			r.runCell(in)
			r.runCell(in)

			assert.Equal(t, []string{want + " a=then"}, r.speechFiles())
			assert.EqualValues(t, 1, reviews.Load())
		})
	}
}
