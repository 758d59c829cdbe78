package e2e_test

import (
	"encoding/json"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func engineClient(t *testing.T, address string) client.Client {
	t.Helper()
	c, err := client.Dial(client.Options{HostPort: address, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// standInModel returns the variables that make a scripted stand-in the default model.
func standInModel(t *testing.T, replies ...modeltest.Reply) []string {
	t.Helper()
	return []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + modeltest.New(t, modeltest.Script(replies...)).URL}
}

// turnThroughSDK runs a turn with no dormouse command in between.
func turnThroughSDK(t *testing.T, address string, input any) (result api.TurnResult) {
	t.Helper()
	run, err := engineClient(t, address).ExecuteWorkflow(t.Context(),
		client.StartWorkflowOptions{TaskQueue: api.DefaultTaskQueue, WorkflowExecutionTimeout: testenv.Timeout},
		api.WorkflowAgentTurn, input)
	require.NoError(t, err)
	require.NoError(t, run.Get(t.Context(), &result))
	return result
}

func engineState(t *testing.T, env testenv.Env) daemon.State {
	t.Helper()
	lease, err := daemon.Folder(env.DataDir()).Find(t.Context())
	require.NoError(t, err)
	require.NoError(t, lease.Close())
	return lease.State
}

func TestServeIsQuietAndEndsWell(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *testenv.Engine){
		"Ctrl-C": func(t *testing.T, e *testenv.Engine) { e.Process.Signal(t, os.Interrupt) },
		"stop": func(t *testing.T, e *testenv.Engine) {
			stop := testenv.Run(t, e.Env, "stop", "--json")
			assert.JSONEq(t, `{"stopped": true, "pid": `+strconv.Itoa(e.Process.PID())+`}`, stop.Stdout, stop)
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := testenv.Serve(t, testenv.Options{})
			end(t, e)
			assert.Equal(t, testenv.Result{
				Stdout: "ready: Temporal at " + e.Address + ", namespace default, task queue dormouse, Web UI at " + e.UIURL + ", console at " + e.ConsoleURL + "\n",
			}, e.Process.Wait(t))
			assert.True(t, daemon.Folder(e.DataDir).Private())
		})
	}
}

func TestStopEndsTheKernels(t *testing.T) {
	for name, killFirst := range map[string]bool{"of a running engine": false, "of a killed engine": true} {
		t.Run(name, func(t *testing.T) {
			// The turn stays open, as the kernel of one that has ended would soon hibernate by itself.
			model := modeltest.New(t, modeltest.Script(modeltest.Code("import os\nprint('pid', os.getpid())"), hangs))
			e := testenv.Serve(t, testenv.Options{
				Args: []string{"--drain", "1ms"}, Env: []string{"DORMOUSE_MODEL=openai/stand-in", "OPENAI_BASE_URL=" + model.URL},
			})
			user{t, e.Env, "alice"}.expect(0, "run", "--detach", "go")
			_, pid, _ := strings.Cut(model.Await(t, 2).Last().Content, "pid ")
			kernel, err := strconv.Atoi(strings.TrimSpace(pid))
			require.NoError(t, err)
			if killFirst {
				e.Kill()
			}
			require.NoError(t, syscall.Kill(kernel, 0))

			stop := testenv.Run(t, e.Env, "stop")
			require.Zero(t, stop.Code, stop)
			e.Process.Wait(t)
			assert.Eventually(t, func() bool { return syscall.Kill(kernel, 0) != nil }, testenv.Timeout, 10*time.Millisecond)
		})
	}
}

func TestStopWithNoEngineDoesNothing(t *testing.T) {
	env := testenv.NewEnv(t)
	assert.Equal(t, testenv.Result{Stdout: "no engine is running on " + env.DataDir() + "\n"}, testenv.Run(t, env, "stop"))
	assert.NoDirExists(t, env.DataDir())
}

func TestSecondServeOnAFolderIsRefused(t *testing.T) {
	e := testenv.Serve(t, testenv.Options{})
	second := testenv.Run(t, e.Env, "serve")
	assert.Equal(t, 1, second.Code)
	assert.Contains(t, second.Stderr, "already running")
	assert.Equal(t, e.Process.PID(), engineState(t, e.Env).PID)
}

func TestTakenPortNamesItsFlag(t *testing.T) {
	for _, command := range [][]string{{"serve"}, {"run", "hello"}} {
		t.Run(command[0], func(t *testing.T) {
			env := testenv.NewEnv(t).With(standInModel(t)...)
			squatter, err := net.Listen("tcp", env.Address())
			require.NoError(t, err)
			defer squatter.Close()

			result := testenv.Run(t, env, command...)
			assert.Equal(t, 1, result.Code)
			assert.Regexp(t, `^dormouse: [^\n]*is taken[^\n]* --port\n$`, result.Stderr)
		})
	}
}

func TestKillDuringTheFirstStartDoesNotRuinTheFolder(t *testing.T) {
	// Each file appears at its own stage. The rollback journal exists only while the schema is written.
	for _, file := range []string{"store.db", "temporal.db-journal", "temporal.db-wal"} {
		t.Run(file, func(t *testing.T) {
			env := testenv.NewEnv(t).With(standInModel(t, modeltest.Text("alive"))...)
			first := testenv.Start(t, env, "serve")
			require.Eventually(t, func() bool {
				_, err := os.Stat(filepath.Join(env.DataDir(), file))
				stdout, _ := first.Output()
				return err == nil || stdout != ""
			}, testenv.Timeout, time.Millisecond)
			first.Kill()

			testenv.Start(t, env, "serve").WaitReady(t)
			assert.Equal(t, "alive", turnThroughSDK(t, env.Address(), object{"prompt": "hello", "nudge": false}).Notes)
		})
	}
}

func TestCommandsAtOnceStartOneBackgroundEngine(t *testing.T) {
	env := testenv.NewEnv(t).With(standInModel(t, modeltest.Text("hi"))...)
	var commands []*testenv.Process
	for range 3 {
		commands = append(commands, testenv.Start(t, env, "run", "hello", "--task-queue", "mine"))
	}
	started := 0
	for _, command := range commands {
		result := command.Wait(t)
		assert.Zero(t, result.Code, result)
		started += strings.Count(result.Stderr, "started an engine in the background")
	}
	assert.Equal(t, 1, started)

	state := engineState(t, env)
	assert.True(t, state.Background)
	assert.Equal(t, "mine", state.Settings["task-queue"])
}

func TestBackgroundEngineStaysForOpenWorkAndThenExits(t *testing.T) {
	const queue = "nobody polls this"
	for name, open := range map[string]func(*testing.T, client.Client) (finish func() error){
		"workflow": func(t *testing.T, c client.Client) func() error {
			run, err := c.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{TaskQueue: queue}, "Any")
			require.NoError(t, err)
			return func() error { return c.TerminateWorkflow(t.Context(), run.GetID(), "", "") }
		},
		"schedule": func(t *testing.T, c client.Client) func() error {
			schedule, err := c.ScheduleClient().Create(t.Context(), client.ScheduleOptions{
				ID: "s", Action: &client.ScheduleWorkflowAction{Workflow: "Any", TaskQueue: queue},
			})
			require.NoError(t, err)
			return func() error { return schedule.Delete(t.Context()) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := testenv.Serve(t, testenv.Options{})
			c := engineClient(t, e.Address)
			finish := open(t, c)
			require.NoError(t, e.Stop())

			background := testenv.Start(t, e.Env, "serve", "--background", "--idle-exit", "2s")
			background.WaitReady(t)
			// That it does not leave is no event, so this has to watch for a while.
			require.Never(t, func() bool {
				_, err := os.Stat(filepath.Join(e.DataDir, "engine.json"))
				return err != nil
			}, 4*time.Second, 100*time.Millisecond)

			require.NoError(t, finish())
			assert.Zero(t, background.Wait(t).Code)
		})
	}
}

func TestWorkerWaitsForTemporalToComeUp(t *testing.T) {
	env := testenv.NewEnv(t)
	worker := testenv.Start(t, testenv.NewEnv(t).With(standInModel(t, modeltest.Text("outside"))...),
		"worker", "--address", env.Address(), "--json")
	worker.WaitFor(t, "waiting")

	testenv.Start(t, env, "serve", "--task-queue", "another").WaitReady(t)
	worker.WaitReady(t)
	assert.Equal(t, "outside", turnThroughSDK(t, env.Address(), object{"prompt": "hello", "nudge": false}).Notes)

	worker.Signal(t, syscall.SIGTERM)
	result := worker.Wait(t)
	assert.Zero(t, result.Code)
	var ready struct{ Status, Address string }
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &ready))
	assert.Equal(t, env.Address(), ready.Address)
}

func TestOutsideTemporalThatWillNotDoSaysWhatToFix(t *testing.T) {
	e := testenv.Serve(t, testenv.Options{})
	env := testenv.NewEnv(t).With(standInModel(t)...)
	for advice, args := range map[string][]string{
		"--address":   {"--address", env.Address()},
		"--namespace": {"--address", e.Address, "--namespace", "missing"},
	} {
		result := testenv.Run(t, env, append([]string{"run", "hello"}, args...)...)
		assert.Equal(t, 1, result.Code)
		assert.Regexp(t, advice+"\n$", result.Stderr)
	}
	assert.NoFileExists(t, filepath.Join(env.DataDir(), "temporal.db"))
}
