package local

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/llm"
)

func TestReplyIsStreamedAndEndsWhereAsked(t *testing.T) {
	t.Parallel()
	p := newParrots(t, 0)
	stop := llm.Options{Stop: []string{"Observation:"}}
	for name, tt := range map[string]struct {
		text                       string
		options                    llm.Options
		reasoning, content, finish string
	}{
		"characters of many tokens":   {text: "naïve 鼠 🐭", content: "naïve 鼠 🐭", finish: "stop"},
		"at the token limit":          {text: "abcdef", options: llm.Options{MaxTokens: 3}, content: "abc", finish: llm.FinishLength},
		"at the context's end":        {text: strings.Repeat("a", 1990), content: "aaa", finish: llm.FinishLength},
		"at a stop string":            {text: "Obs Observation: 5", options: stop, content: "Obs ", finish: "stop"},
		"not at the start of one":     {text: "so Observ", options: stop, content: "so Observ", finish: "stop"},
		"not at one that is thought":  {text: "<think>Observation: no</think>\nyes Observation: 5", options: stop, reasoning: "Observation: no", content: "yes ", finish: "stop"},
		"with a call that is no call": {text: `<tool_call>{"name": "f"}`, content: `<tool_call>{"name": "f"}`, finish: "stop"},
	} {
		t.Run(name, func(t *testing.T) {
			req, streamed := prompt("a", tt.text), map[llm.DeltaKind]string{}
			req.Options = tt.options
			response, err := p.Generate(t.Context(), req, func(d llm.Delta) { streamed[d.Kind] += d.Text })
			require.NoError(t, err)
			assert.Equal(t, llm.Message{Role: llm.RoleAssistant, Reasoning: tt.reasoning, Content: tt.content}, response.Message)
			assert.Equal(t, tt.content, streamed[llm.DeltaContent])
			assert.Equal(t, tt.reasoning, streamed[llm.DeltaReasoning])
			assert.Equal(t, tt.finish, response.FinishReason)
			assert.EqualValues(t, len("user: \n"+tt.text), response.Usage.InputTokens)
			assert.GreaterOrEqual(t, response.Usage.OutputTokens, int64(len(tt.content)))
		})
	}
}

func TestObservationReachesAModelWhoseTemplateDropsIt(t *testing.T) {
	t.Parallel()
	req := prompt("a", "2+2?")
	req.Messages = append(req.Messages, llm.Message{Role: llm.RoleAssistant, Content: "Action: calculator(2+2)"}, llm.Message{Role: llm.RoleTool, Content: "4"})
	response, err := newParrots(t, 0).Generate(t.Context(), req, nil)
	require.NoError(t, err)
	assert.Equal(t, "Observation: 4", response.Message.Content)
}

func TestFailureHasItsKindAndTheNextRequestIsServed(t *testing.T) {
	t.Parallel()
	p := newParrots(t, 0)
	for _, tt := range []struct {
		text, says string
		kind       llm.ErrorKind
		restarts   bool
	}{
		{strings.Repeat("a", 2000), "has 2007 tokens, and the model's context holds 2000: shorten it", llm.Overflow, false},
		{"gorge", "ran out of memory: use a smaller one", llm.Permanent, false},
		{"crash", "bus error", llm.Transient, true},
	} {
		before := say(t, p, "a", "pid")
		_, err := p.Generate(t.Context(), prompt("a", tt.text), nil)
		var failure *llm.Error
		require.ErrorAs(t, err, &failure)
		assert.Equal(t, tt.kind, failure.Kind)
		assert.Contains(t, failure.Message, tt.says)
		assert.Equal(t, tt.restarts, before != say(t, p, "a", "pid"), tt.says)
	}
}

func TestModelThatCannotLoadSaysWhyAndIsTriedAgain(t *testing.T) {
	t.Parallel()
	p := newParrots(t, 0)
	flaw := filepath.Join(p.config.Models["a"].Path, "corrupt")
	require.NoError(t, os.WriteFile(flaw, nil, 0o600))
	_, err := p.Generate(t.Context(), prompt("a", "hi"), nil)
	assert.Equal(t, &llm.Error{Kind: llm.Permanent, Message: "the model cannot be loaded: OSError: the weights are corrupt"}, err)
	require.NoError(t, os.Remove(flaw))
	assert.Equal(t, "hi", say(t, p, "a", "hi"))
}

func TestCancellingStopsTheReplyAndKeepsTheModel(t *testing.T) {
	t.Parallel()
	p := newParrots(t, 0)
	pid := say(t, p, "a", "pid")
	ctx, cancel := context.WithCancel(t.Context())
	_, err := p.Generate(ctx, prompt("a", "ramble"), func(llm.Delta) { cancel() })
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, pid, say(t, p, "a", "pid"))
}

func TestRequestsForMoreModelsThanFitAreAllServed(t *testing.T) {
	t.Parallel()
	p := newParrots(t, 0)
	var requests sync.WaitGroup
	for i := range 24 {
		requests.Go(func() {
			response, err := p.Generate(t.Context(), prompt("abc"[i%3:][:1], strconv.Itoa(i)), nil)
			assert.NoError(t, err)
			assert.Equal(t, strconv.Itoa(i), response.Message.Content)
		})
	}
	requests.Wait()
}

func TestThirdModelUnloadsTheLeastRecentlyUsed(t *testing.T) {
	t.Parallel()
	p := newParrots(t, 0)
	a, b := say(t, p, "a", "pid"), say(t, p, "b", "pid")
	require.Equal(t, a, say(t, p, "a", "pid"))
	say(t, p, "c", "pid")
	assert.False(t, running(b))
	assert.Equal(t, a, say(t, p, "a", "pid"))
}

func TestIdleModelUnloadsAndComesBack(t *testing.T) {
	t.Parallel()
	p := newParrots(t, time.Millisecond)
	awaitExit(t, say(t, p, "a", "pid"))
	assert.Equal(t, "hi", say(t, p, "a", "hi"))
}

func TestModelThatDiedWhileIdleCostsNoFailure(t *testing.T) {
	t.Parallel()
	p := newParrots(t, 0)
	pid, err := strconv.Atoi(say(t, p, "a", "pid"))
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	<-p.pool.slots[0].loaded.runner.(*pythonRunner).exited
	assert.Equal(t, "hi", say(t, p, "a", "hi"))
}

func TestRetrainedAdapterIsLoadedAgain(t *testing.T) {
	t.Parallel()
	p := newParrots(t, 0)
	adapter := adapterFolder(t, modelFolder(t), 0, 64)
	name, err := p.Grant(Model{Adapter: adapter})
	require.NoError(t, err)
	before := say(t, p, name, "pid")
	require.NoError(t, os.Chtimes(filepath.Join(adapter, "adapter_model.safetensors"), time.Time{}, time.Now().Add(time.Minute)))
	assert.NotEqual(t, before, say(t, p, name, "pid"))
	awaitExit(t, before)
}

func TestRuntimeGetsNoKeys(t *testing.T) {
	for _, name := range []string{"OPENAI_API_KEY", "NVIDIA_API_KEY", "LAB_KEY", "HF_TOKEN", "HF_HUB_OFFLINE"} {
		t.Setenv(name, "1")
	}
	names := strings.Fields(say(t, newParrots(t, 0), "a", "env"))
	assert.Contains(t, names, "HF_HUB_OFFLINE")
	for _, name := range names {
		assert.NotRegexp(t, `_(KEY|TOKEN)$`, name)
	}
}

func TestChildAndItsOwnDieWithAWorkerThatIsKilled(t *testing.T) {
	t.Parallel()
	worker := exec.Command(os.Args[0])
	worker.Env = append(os.Environ(), "GUARDED_SCRIPT=sleep 600 & echo started; wait")
	theirs, ours, err := os.Pipe()
	require.NoError(t, err)
	defer theirs.Close()
	worker.Stdout = ours
	require.NoError(t, worker.Start())
	require.NoError(t, ours.Close())
	_, err = bufio.NewReader(theirs).ReadString('\n')
	require.NoError(t, err)

	require.NoError(t, worker.Process.Kill())
	require.Error(t, worker.Wait())
	require.NoError(t, theirs.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err = io.ReadAll(theirs) // It ends when every process that could write has.
	assert.NoError(t, err)
}
