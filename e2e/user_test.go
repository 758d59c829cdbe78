package e2e_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// shared is one engine for all tests that need no engine of their own. The first of them starts it.
var shared struct {
	once   sync.Once
	engine *testenv.Engine
	err    error
	model  *modeltest.Server
	// scripts maps a model's name to the function that answers for it.
	scripts sync.Map
}

func TestMain(m *testing.M) {
	code := m.Run()
	if shared.engine != nil {
		if err := shared.engine.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "close the shared engine:", err)
			code = 1
		}
		shared.model.Close()
	}
	os.Exit(code)
}

func startShared() {
	shared.model = modeltest.Start(func(r modeltest.Request) modeltest.Reply {
		script, _ := shared.scripts.Load(r.Model)
		return script.(func(modeltest.Request) modeltest.Reply)(r)
	})
	shared.engine, shared.err = testenv.StartEngine(testenv.Options{
		Env: standInEnv(shared.model), Config: standInConfig(shared.model),
	})
}

// providerOf names the provider that reaches a stand-in through each API, given its environment and config.
var providerOf = map[modeltest.API]string{modeltest.Chat: "openai", modeltest.Responses: "responses", modeltest.Messages: "anthropic"}

func standInEnv(model *modeltest.Server) []string {
	return []string{"OPENAI_BASE_URL=" + model.URL, "ANTHROPIC_BASE_URL=" + strings.TrimSuffix(model.URL, "/v1")}
}

func standInConfig(model *modeltest.Server) string {
	return "providers: {responses: " + model.Config(modeltest.Responses) + "}"
}

// A user types commands about one session.
type user struct {
	t       *testing.T
	env     testenv.Env
	session string
}

// newUser returns a user of the shared engine, whose model gives these replies in turn. It is asked
// through the test's API.
func newUser(t *testing.T, replies ...modeltest.Reply) user {
	t.Helper()
	return newUserOf(t, modeltest.Script(replies...))
}

func newUserOf(t *testing.T, respond func(modeltest.Request) modeltest.Reply) user {
	t.Helper()
	shared.once.Do(startShared)
	require.NoError(t, shared.err)
	name := "s-" + strings.ToLower(rand.Text()[:8])
	shared.scripts.Store(name, respond)
	return user{t, shared.engine.Env.With("DORMOUSE_MODEL=" + providerOf[modeltest.APIOf(t)] + "/" + name), name}
}

// expect runs a command, and requires its exit status.
func (u user) expect(code int, args ...string) testenv.Result {
	u.t.Helper()
	result := testenv.Run(u.t, u.env, args...)
	require.Equal(u.t, code, result.Code, result)
	return result
}

func (u user) start(args ...string) *testenv.Process {
	u.t.Helper()
	return testenv.Start(u.t, u.env, args...)
}

// pipe runs a command with input as its standard input.
func (u user) pipe(input string, args ...string) testenv.Result {
	u.t.Helper()
	p := u.start(args...)
	_, err := io.WriteString(p.Stdin, input)
	require.NoError(u.t, err)
	return p.Wait(u.t)
}

// object is a JSON object. Tests read JSON by its keys, and not through our own types, since the
// keys are what is promised.
type object = map[string]any

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

type transcript struct {
	Status string
	Events []object
}

func (u user) show() transcript {
	u.t.Helper()
	return parse[transcript](u.t, u.expect(0, "show", u.session, "--json").Stdout)
}

// values returns one key of each event of a type.
func (tr transcript) values(eventType, key string) (values []any) {
	for _, event := range tr.Events {
		if event["type"] == eventType {
			values = append(values, event[key])
		}
	}
	return values
}

// sleep starts a turn whose first cell waits, and returns once it does.
func (u user) sleep() {
	u.t.Helper()
	u.expect(0, "run", "--session", u.session, "--detach", "go")
	u.awaitAsleep()
}

func (u user) awaitAsleep() {
	u.t.Helper()
	until(u.t, "the agent sleeps", func() bool {
		show := testenv.Run(u.t, u.env, "show", u.session, "--json") // It fails until the worker has opened the session.
		return show.Code == 0 && parse[transcript](u.t, show.Stdout).Status == "yielded"
	})
}

// until polls on the test's own goroutine, so that done may use require.
func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testenv.Timeout); !done(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func says(text string) modeltest.Reply {
	return modeltest.Code(fmt.Sprintf("await local.send(%q)", text))
}

var (
	sleeps = modeltest.Code(`await runtime.wait(reason="the build")`)
	ends   = modeltest.Text("That is all.")
	hangs  = modeltest.Reply{Content: "Let me think", Hang: true}
)
