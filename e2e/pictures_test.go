package e2e_test

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/mcptest"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// stamped returns a PNG that differs from others, and can be searched for, by the text after its end.
func stamped(text string) string { return string(mcptest.Picture()) + text }

// picturesIn returns what a request shows, by label.
func picturesIn(request modeltest.Request) files {
	shown := files{}
	for _, a := range request.Attachments() {
		shown[a.Name] = string(a.Data)
	}
	return shown
}

// fetched runs each `dormouse cp` that a text offers, and returns what it gets by the name on that line.
func (u user) fetched(text string) files {
	u.t.Helper()
	got := files{}
	for _, offer := range regexp.MustCompile(`(\S+) \([^)]+\) · dormouse cp (\S+) \.`).FindAllStringSubmatch(text, -1) {
		got[offer[1]] = u.expect(0, "cp", offer[2], "-").Stdout
	}
	return got
}

func TestModelSeesPicturesThatOnlyTheStoreKeeps(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		t.Parallel()
		const report = "%PDF-1.4\n%%EOF"
		photo, chart := stamped("of a photo"), stamped("of a photo, marked")
		requests := make(chan modeltest.Request, 10)
		u := newUserOf(t, func(r modeltest.Request) modeltest.Reply {
			requests <- r
			return takesDictation(r)
		})
		last := func() (request modeltest.Request) {
			for len(requests) > 0 {
				request = <-requests
			}
			return request
		}
		in := files{"photo.png": photo, "report.pdf": report, "album/other.png": stamped("other")}.write(t)
		all := files{"[picture: photo.png]": photo, "[PDF: report.pdf]": report, "[picture: chart.png]": chart}

		run := u.expect(0, "run", "-s", u.session, "--nudge=false", "--file", in+"/photo.png", "--file", in+"/report.pdf", "--file", in+"/album", dictate(
			"open('chart.png', 'wb').write(open('photo.png', 'rb').read() + b', marked'); display('chart.png')",
			"import os; os.remove('chart.png'); os.remove('photo.png')"))

		assert.Equal(t, all, picturesIn(last()))
		assert.Contains(t, run.Stderr, "chart.png (30×20)")
		stored, _ := history(t, engineClient(t, shared.engine.Address), u.session)
		assert.Contains(t, stored, "chart.png", "the history can be read")
		assert.NotContains(t, stored, "of a photo")
		assert.NotContains(t, stored, base64.StdEncoding.EncodeToString([]byte(photo))[:40])

		fork := u.fork("-fork")
		u.expect(0, "rm", u.session)
		fork.expect(0, "run", "-s", fork.session, "--nudge=false", "again")
		assert.Equal(t, all, picturesIn(last()))
		assert.Equal(t, files{"photo.png": photo, "report.pdf": report, "chart.png": chart},
			fork.elsewhere().fetched(fork.expect(0, "show", fork.session).Stdout))
	})
}

func TestToolsPictureIsSeenAfterApprovalAndARestart(t *testing.T) {
	t.Parallel()
	sighted := modeltest.Script(
		modeltest.Code("await tools.kit.snap()\nawait runtime.wait()"),
		modeltest.Code("import glob\nawait local.send(str(len(open(glob.glob('tool-*.png')[0], 'rb').read())))\nawait runtime.wait()"), ends)
	model := modeltest.New(t, func(r modeltest.Request) modeltest.Reply {
		if r.Model == modeltest.Blind {
			return modeltest.Script(says("I am blind."))(r)
		}
		return sighted(r)
	})
	e := testenv.Serve(t, testenv.Options{
		Env:    []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL},
		Config: fmt.Sprintf("mcp: {kit: {url: %q, approval: required}}\nagents: {default: {tools: [kit]}}", mcptest.HTTP(t).URL),
	})
	u := user{t, e.Env, "alice"}
	u.sleep()

	holds := parse[[]object](t, u.expect(0, "held", "--json").Stdout)
	require.Len(t, holds, 1)
	u.expect(0, "approve", holds[0]["id"].(string))
	seen := model.Await(t, 2).Attachments()
	require.Len(t, seen, 1)
	assert.Equal(t, mcptest.Picture(), seen[0].Data)
	until(t, "the cell has read the file", func() bool { return len(u.show().values("speech", "text")) > 0 })
	assert.Equal(t, []any{fmt.Sprint(len(mcptest.Picture()))}, u.show().values("speech", "text"))

	u.expect(0, "prune", "--older-than", "1ms")
	e.Kill()
	require.NoError(t, e.Restart())
	u.expect(0, "wake", u.session, "look again")
	assert.Equal(t, seen, model.Await(t, 3).Attachments())

	blind := u.expect(0, "run", "--model", "openai/"+modeltest.Blind, "--file", files{"a.png": stamped("")}.write(t)+"/a.png", "go")
	assert.Contains(t, blind.Stderr, "this model could not be shown a.png")
	assert.Equal(t, "I am blind.\n", blind.Stdout)
}
