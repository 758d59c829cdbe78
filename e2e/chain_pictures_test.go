package e2e_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/protobuf/proto"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

const (
	lookChain  = `{name: look, tasks: [{template: {name: look, user_prompt_default: "see {x}"}}]}`
	onePagePDF = "%PDF-1.4\n1 0 obj <</Type /Pages /Count 1>> endobj\n%%EOF\n"
)

// describeAttachments answers with the prompt, and the width of each picture or the type of any other file.
func describeAttachments(r modeltest.Request) modeltest.Reply {
	words := []string{r.Last().Content}
	for _, a := range r.Attachments() {
		words = append(words, fmt.Sprint(a.MediaType, " ", a.Width))
	}
	return modeltest.Text(strings.Join(words, ": "))
}

// newLookingUser's model is [describeAttachments].
func newLookingUser(t *testing.T) *chainUser {
	t.Helper()
	u := &chainUser{dir: t.TempDir()}
	u.user = newUserOf(t, func(r modeltest.Request) modeltest.Reply {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.prompts = append(u.prompts, r.Last().Content)
		return describeAttachments(r)
	})
	return u
}

func (u *chainUser) savePicture(name string, width int) string {
	u.t.Helper()
	var data bytes.Buffer
	require.NoError(u.t, png.Encode(&data, image.NewGray(image.Rect(0, 0, width, 8))))
	require.NoError(u.t, os.MkdirAll(filepath.Dir(filepath.Join(u.dir, name)), 0o700))
	return u.save(name, data.String())
}

// look is the command line that runs lookChain under the user's id.
func (u *chainUser) look(flags ...string) []string {
	u.t.Helper()
	return append([]string{"chain", "run", u.save("look.yaml", lookChain), "--id", u.session}, flags...)
}

// rawHistory returns the events of the latest workflow of the user's id, as Temporal stores them.
func (u *chainUser) rawHistory() string {
	u.t.Helper()
	temporal, err := client.Dial(client.Options{HostPort: shared.engine.Address, Logger: testenv.Silent})
	require.NoError(u.t, err)
	defer temporal.Close()
	var all []byte
	for events := temporal.GetWorkflowHistory(u.t.Context(), u.session, "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		require.NoError(u.t, err)
		all, err = proto.MarshalOptions{}.MarshalAppend(all, event)
		require.NoError(u.t, err)
	}
	return string(all)
}

func TestFileVariableReachesTheModelAndNotTheHistory(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		t.Parallel()
		u := newLookingUser(t)
		for path, want := range map[string]string{
			u.savePicture("chart.png", 30):   "see [picture: chart.png]: image/png 30\n",
			u.savePicture("wide.dat", 4000):  "see [picture: wide.dat]: image/png 2000\n",
			u.save("report.pdf", onePagePDF): "see [PDF: report.pdf]: application/pdf 0\n",
		} {
			assert.Equal(t, want, u.expect(0, u.look("--var", "x=@"+path)...).Stdout)

			history, start := u.rawHistory(), textOf(t, path)[:6]
			assert.Contains(t, history, filepath.Base(path))
			assert.NotContains(t, history, start)
			assert.NotContains(t, history, base64.StdEncoding.EncodeToString([]byte(start)))
		}
	})
}

func TestRunIsRepeatedOnlyForAnotherPictureAndKeepsItsOwn(t *testing.T) {
	t.Parallel()
	u := newLookingUser(t)
	chart := u.savePicture("chart.png", 30)
	run := u.look("--var", "x=@"+chart)
	u.expect(0, run...)
	assert.Contains(t, u.expect(0, run...).Stderr, "kept from before")
	assert.Len(t, u.asked(), 1)
	assert.Contains(t, u.expect(0, append(run, "--fresh")...).Stdout, "image/png 30")
	assert.Len(t, u.asked(), 2)

	u.savePicture("chart.png", 40)
	assert.Contains(t, u.expect(0, run...).Stdout, "image/png 40")

	u.savePicture("chart.png", 50)
	u.expect(0, "chain", "submit", u.save("look.yaml", lookChain), "--id", u.session, "--fresh", "--var", "x=@"+chart)
	require.NoError(t, os.Remove(chart))
	assert.Contains(t, u.expect(0, "chain", "resume", u.session).Stdout, "image/png 50")
}

func TestFileVariableThatCannotBeShownIsRefused(t *testing.T) {
	t.Parallel()
	u := newLookingUser(t)
	for path, want := range map[string]string{
		u.save("cut.png", textOf(t, u.savePicture("whole.png", 30))[:40]):          `cut.png cannot be shown to a model: it cannot be read: .*save it again`,
		u.save("long.pdf", strings.Replace(onePagePDF, "Count 1", "Count 101", 1)): `it has 101 pages, and the limit is 100`,
		filepath.Join(u.dir, "absent.png"):                                         `absent.png.*name a text file, a picture or a PDF`,
	} {
		assert.Regexp(t, want, u.expect(2, u.look("--var", "x=@"+path)...).Stderr)
	}
	assert.Empty(t, u.asked())
}

func TestRowNamesAFileBesideItsRows(t *testing.T) {
	t.Parallel()
	u := newLookingUser(t)
	u.savePicture("rows/a.png", 10)
	u.savePicture("rows/scans/page 2.PNG", 20)
	u.savePicture("rows/caf\u00e9.png", 30)
	u.save("rows/c.pdf", onePagePDF)
	u.save("rows/photo.heic", "no picture that we read")
	outside := u.savePicture("private.png", 99)
	rows := []struct{ value, output, failure string }{
		{value: "@a.png", output: "see [picture: a.png]: image/png 10"},
		{value: "@scans/page 2.PNG ", output: "see [picture: page 2.PNG]: image/png 20"},
		{value: "@" + filepath.Join(u.dir, "rows/c.pdf"), output: "see [PDF: c.pdf]: application/pdf 0"},
		{value: `@scans\page 2.PNG`, output: "see [picture: page 2.PNG]: image/png 20"},
		{value: "@cafe\u0301.png", output: "see [picture: caf\u00e9.png]: image/png 30"},
		{value: "a.png", output: "see a.png"},
		{value: "@@a.png", output: "see @a.png"},
		{value: "@ana", output: "see @ana"},
		{value: "@ana read c.pdf", output: "see @ana read c.pdf"},
		{value: "@b.png", failure: `line 11: x: there is no file "b.png"`},
		{value: "@scans/page 3.png", failure: "there is no file"},
		{value: "@../private.png", failure: "there is no file"},
		{value: `@..\private.png`, failure: "there is no file"},
		{value: "@" + outside, failure: "there is no file"},
		{value: "@photo.heic", failure: "cannot be shown to a model"},
	}
	lines := []string{"x"}
	for _, row := range rows {
		lines = append(lines, row.value)
	}

	batch := u.expect(1, u.look("--each", u.save("rows/rows.csv", strings.Join(lines, "\n")+"\n"))...)

	outputs, failures := column(t, batch.Stdout, "output"), column(t, batch.Stdout, "error")
	require.Len(t, outputs, len(rows))
	for i, row := range rows {
		if row.failure == "" {
			assert.Equal(t, row.output, outputs[i], failures[i])
		} else {
			assert.Contains(t, failures[i], row.failure, row.value)
		}
	}
	assert.Contains(t, batch.Stderr, `warning: x: there is no file "ana read c.pdf"`)
}

func TestBatchOfPicturesIsCorrectedInPlaceOrRunAfresh(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		t.Parallel()
		u := newLookingUser(t)
		u.savePicture("a.png", 10)
		batch := u.look("--each", u.save("rows.jsonl", `{"x": "@a.png"}`+"\n"+`{"x": "@b.png"}`+"\n{}"), "--var", "x=@"+u.savePicture("all.png", 5))
		outputs := func(a int) []any {
			return []any{fmt.Sprint("see [picture: a.png]: image/png ", a), "see [picture: b.png]: image/png 20", "see [picture: all.png]: image/png 5"}
		}
		u.expect(1, batch...)

		u.savePicture("b.png", 20)
		assert.Equal(t, outputs(10), column(t, u.expect(0, batch...).Stdout, "output"))
		assert.Len(t, u.asked(), 3)

		u.savePicture("a.png", 11)
		assert.Equal(t, outputs(11), column(t, u.expect(0, batch...).Stdout, "output"))
		assert.Len(t, u.asked(), 4)
		assert.Equal(t, outputs(11), column(t, u.expect(0, append(batch, "--fresh")...).Stdout, "output"))
		assert.Len(t, u.asked(), 7)
	})
}

func TestUserIsToldWhatABlindModelDidNotSee(t *testing.T) {
	t.Parallel()
	u := newLookingUser(t)
	shared.scripts.Store(modeltest.Blind, describeAttachments)
	u.env = u.env.With("DORMOUSE_MODEL=openai/" + modeltest.Blind)

	run := u.expect(0, u.look("--var", "x=@"+u.savePicture("a.png", 10))...)
	assert.Contains(t, run.Stdout, "[picture: a.png] You cannot see this file")
	assert.Contains(t, run.Stderr, "the model could not be shown a.png")
	assert.Subset(t, u.showRun()["tasks"].([]any)[0], object{"unseen": []any{"a.png"}})

	u.session += "-rows"
	batch := u.expect(0, u.look("--each", u.save("rows.csv", "x\n@a.png\n"))...)
	assert.Equal(t, []any{[]any{"a.png"}}, column(t, batch.Stdout, "unseen"))
	assert.Contains(t, batch.Stderr, "warning: in 1 row the model could not be shown a file")
}
