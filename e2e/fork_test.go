package e2e_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
)

// What starts a prompt, and ends each of its cells.
const promptMark, cellMark = "Run these:\n", "\n# end"

// dictate makes a prompt for [takesDictation].
func dictate(cells ...string) string {
	return promptMark + strings.Join(cells, cellMark+"\n") + cellMark
}

// takesDictation runs the cells of the latest prompt that has any, one a step.
func takesDictation(r modeltest.Request) modeltest.Reply {
	var cells []string
	for _, message := range r.Messages {
		if message.Role == llm.RoleUser && strings.Contains(message.Content, cellMark) {
			_, prompt, _ := strings.Cut(message.Content, promptMark)
			cells = strings.Split(prompt, cellMark)
			cells = cells[:len(cells)-1]
		} else if message.Role == llm.RoleAssistant && len(cells) > 0 {
			cells = cells[1:]
		}
	}
	if len(cells) == 0 {
		return ends
	}
	return modeltest.Code(cells[0])
}

func (u user) fork(suffix string, flags ...string) user {
	u.t.Helper()
	u.expect(0, append([]string{"fork", u.session, u.session + suffix}, flags...)...)
	u.session += suffix
	return u
}

// lastResult is what the model was last shown of a cell.
func (u user) lastResult() string {
	u.t.Helper()
	results := u.show().values("tool_result", "content")
	return results[len(results)-1].(string)
}

func TestAForkHasTheVariablesAndFilesOfItsStep(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		t.Parallel()
		const tell = `await local.send(f"{double(n)} {open('log').read()} {open('given').read()} {sorted(os.listdir())}")`
		u := newUserOf(t, takesDictation)
		u.expect(0, "run", "-s", u.session, "--file", filepath.Join(files{"given": "gift"}.write(t), "given"), dictate(
			// A wait always has a snapshot, however busy the machine is.
			"import os\nn, path = 1, os.path.abspath('log')\ndouble = lambda x: 2 * x\nopen('log', 'w').write('one')\nawait runtime.wait(0.01)",
			"n = 2\nopen('log', 'w').write('two')\nopen('later', 'w').close()\nos.remove('given')",
		))

		early, late := u.fork("-early", "--step", "1"), u.fork("-late")
		assert.Contains(t, u.expect(2, "fork", u.session, early.session).Stderr, "already")
		assert.Contains(t, u.expect(2, "fork", u.session, "never", "--step", "7").Stderr, "has no step 7")
		assert.Contains(t, u.expect(2, "fork", "nobody", "never").Stderr, "there is no session nobody")
		u.expect(0, "rm", u.session)

		assert.Equal(t, "two", late.expect(0, "cp", late.session+":log", "-").Stdout)
		assert.Equal(t, "completed", late.show().Status)
		assert.Equal(t, "2 one gift ['given', 'log']\n", early.expect(0, "run", "-s", early.session, dictate(tell+"\nn = 5")).Stdout)
		assert.Contains(t, early.lastResult(), "`path`", "the model hears of a path into the source's workspace")
		assert.Contains(t, early.lastResult(), "was forked from")

		again := early.fork("-again")
		early.expect(0, "rm", early.session)
		assert.Equal(t, "10 one gift ['given', 'log']\n", again.expect(0, "run", "-s", again.session, dictate(tell)).Stdout)
	})
}

func TestAForkOfAnOpenTurnGoesOnByItself(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		t.Parallel()
		u := newUserOf(t, takesDictation)
		u.expect(0, "run", "-s", u.session, "--detach", dictate("n = 1\nawait runtime.wait(reason='the build')", "n += 1\nawait local.send(str(n))"))
		until(t, "the agent sleeps", func() bool {
			return strings.Contains(u.expect(0, "ls", "--json").Stdout, `"`+u.session+`"`) && u.show().Status == "yielded"
		})

		sleeper := u.fork("-sleeper")
		require.Equal(t, "cancelled", sleeper.show().Status)
		sleeper.expect(0, "run", "-s", sleeper.session, "--detach")
		until(t, "the fork sleeps on", func() bool { return sleeper.show().Status == "yielded" })
		sleeper.expect(0, "wake", sleeper.session, "green")
		assert.Equal(t, "2\n", sleeper.expect(0, "follow", sleeper.session).Stdout)

		assert.Equal(t, "yielded", u.show().Status)
		u.expect(0, "wake", u.session, "green")
		assert.Equal(t, "2\n", u.expect(0, "follow", u.session).Stdout, "the fork left the source's kernel alone")

		unfinished := u.fork("-unfinished", "--at", "1")
		unfinished.expect(0, "run", "-s", unfinished.session, "--detach")
		until(t, "the fork answers the prompt", func() bool { return unfinished.show().Status == "yielded" })
		unfinished.expect(0, "cancel", unfinished.session)
	})
}
