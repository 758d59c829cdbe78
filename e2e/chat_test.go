package e2e_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
)

func TestChatTakesATurnForEachLine(t *testing.T) {
	t.Parallel()
	u := newUser(t, modeltest.Code("x = 1\nawait local.send('one')"), ends, modeltest.Code("await local.send(str(x + 1))"), ends)
	chat := u.pipe("first\n\nsecond", "chat", "--session", u.session)
	assert.Zero(t, chat.Code, chat)
	assert.Equal(t, "one\n2\n", chat.Stdout)
	assert.Equal(t, []any{"first", "second"}, u.show().values("user_message", "text"))
}

func TestChatRemindsASilentAgentOnce(t *testing.T) {
	t.Parallel()
	t.Run("and it speaks", func(t *testing.T) {
		chat := newUser(t, modeltest.Text("42"), says("42"), ends).pipe("go\n", "chat")
		assert.Equal(t, "42\n", chat.Stdout)
		assert.Contains(t, chat.Stderr, "reminder")
	})
	t.Run("and it does not", func(t *testing.T) {
		chat := newUser(t, modeltest.Text("42"), modeltest.Text("Still 42."), says("too late")).pipe("go\n", "chat")
		assert.Equal(t, "The agent said nothing. Its notes (scratchpad, not speech):\nStill 42.\n", chat.Stdout)
	})
}

func TestChatLineWakesASleeper(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps, says("good"), ends)
	chat := u.start("chat", "--session", u.session)
	fmt.Fprintln(chat.Stdin, "watch the build")
	chat.WaitFor(t, "until woken")
	fmt.Fprintln(chat.Stdin, "it passed")

	result := chat.Wait(t)
	assert.Zero(t, result.Code, result)
	assert.Equal(t, "good\n", result.Stdout)
	assert.Equal(t, []any{"watch the build", "it passed"}, u.show().values("user_message", "text"))
}

func TestEndOfChatLeavesASleeperAsleep(t *testing.T) {
	t.Parallel()
	u := newUser(t, sleeps)
	chat := u.pipe("go\n", "chat", "--session", u.session)
	assert.Zero(t, chat.Code, chat)
	assert.Contains(t, chat.Stderr, "asleep, and stays so")
	assert.Equal(t, "yielded", u.show().Status)
}

func TestPipedChatWaitsOutATimer(t *testing.T) {
	t.Parallel()
	chat := newUser(t, modeltest.Code("await runtime.wait(1)"), says("rested"), ends).pipe("nap\n", "chat")
	assert.Equal(t, "rested\n", chat.Stdout, chat)
}
