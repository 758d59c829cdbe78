package e2e_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestBatchKeepsItsResultsThroughRefusalsAndFollowsAChangedChain(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	large := strings.Repeat("x", 5<<20) // More than one part of an upload.
	rows, more := u.save("rows.csv", "text\na\nb\n"), u.save("more.csv", "text\na\nb\n"+large+"\n")
	each := func(chain, rows string) []string {
		return []string{"chain", "run", u.save("other.yaml", chain), "--id", u.session, "--each", rows}
	}
	first := u.expect(0, u.runTwo("--each", rows)...).Stdout

	typo := strings.Replace(twoTasks, "{text}", "{txet}", 1)
	assert.Contains(t, u.expect(2, append(each(typo, rows), "--fresh")...).Stderr, "{txet}")
	assert.Contains(t, u.expect(2, each(typo, more)...).Stderr, "{txet}")
	assert.Equal(t, first, u.expect(0, "chain", "show", u.session, "--out", "-").Stdout)

	again := u.expect(0, each(strings.Replace(twoTasks, "name: second", "name: last", 1), rows)...)
	assert.Equal(t, object{"first": "FIRST A", "last": "SECOND FIRST A"}, column(t, again.Stdout, "results")[0])
	assert.Contains(t, again.Stderr, "2 completed rows to run again")
	assert.NotContains(t, again.Stderr, "kept from before")
	assert.Len(t, u.asked(), 6)
}

func TestIDsBeyondASCIIWork(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	u.session += "-résumé"
	assert.Equal(t, "SECOND FIRST A\n", u.expect(0, u.runTwo("--var", "text=a")...).Stdout)

	submit := []string{"chain", "submit", u.save("two.yaml", twoTasks), "--id", u.session, "--var", "text=b"}
	assert.Regexp(t, "chain resume.*--fresh", u.expect(2, submit...).Stderr)
	u.answerOnce("first b", hangs)
	u.expect(0, append(submit, "--fresh")...)
	u.awaitPrompt("first b")
	assert.Contains(t, u.expect(0, "chain", "cancel", u.session).Stdout, "cancelled")

	u.session += "s"
	assert.Contains(t, u.expect(0, u.runTwo("--each", u.save("rows.csv", "text\nc\n"))...).Stdout, "SECOND FIRST C")

	agent := newUser(t, says("Salut"))
	assert.Contains(t, agent.expect(0, "run", "--session", agent.session+"-zoë", "Hello").Stdout, "Salut")
}

func TestSubmitRefusesAStrategyThatTheEngineLacks(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	chain := u.save("c.yaml", "name: c\ntasks: [{template: {name: t, strategy: olama, model: m, user_prompt_default: hi}}]")
	assert.Contains(t, u.expect(2, "chain", "submit", chain).Stderr, `strategy "olama"`)
}

func TestOutAddsToAFileThatTheShellOpened(t *testing.T) {
	t.Parallel()
	u := newChainUser(t)
	u.expect(0, u.runTwo("--var", "text=a")...)
	for _, redirect := range []string{"/dev/fd/1 >>", "/dev/stderr 2>>", "/dev/fd/3 3>>"} {
		log := u.save("log", "earlier\n")
		script := `"$0" chain show "$1" --out ` + redirect + `"$2"`
		shown := testenv.StartProgram(t, u.env, "/bin/sh", "-c", script, testenv.Binary(t), u.session, log).Wait(t)
		require.Zero(t, shown.Code, shown)
		written, err := os.ReadFile(log)
		require.NoError(t, err)
		assert.Regexp(t, `(?s)^earlier\n\{.*SECOND FIRST A.*\}\n$`, string(written), redirect)
	}
}
