package workflows_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	. "github.com/dormouse/dormouse/internal/testkit/modeltest" //nolint:revive // Scripts read as a conversation.
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/mcp"
	"github.com/dormouse/dormouse/worker"
)

func customer(name string) api.Context { return api.NewContext(map[string]string{"customer": name}) }

// A shop has the tools order and refund in Go, and lookup on an MCP server. Each needs a customer, and refund needs approval.
type shop struct {
	*rig
	mu    sync.Mutex
	calls []string
}

type item struct {
	What string `json:"what"`
}

func newShop(t *testing.T, respond func(Request) Reply) *shop {
	t.Helper()
	s := new(shop)
	tool := func(name string) worker.Option {
		made := tools.Func(name, "", func(ctx context.Context, in item) (string, error) {
			return s.note(in, tools.ContextOf(ctx)["customer"]), nil
		})
		made.Needs, made.Approval = []string{"customer"}, name == "refund"
		return worker.WithTool(made)
	}
	server := sdk.NewServer(&sdk.Implementation{Name: "crm"}, nil)
	sdk.AddTool(server, &sdk.Tool{Name: "lookup", InputSchema: json.RawMessage(`{"type": "object"}`)},
		func(_ context.Context, request *sdk.CallToolRequest, in item) (*sdk.CallToolResult, any, error) {
			given, _ := request.Params.Meta["context"].(map[string]any)
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: s.note(in, given["customer"])}}}, nil, nil
		})
	crm := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
	t.Cleanup(crm.Close)
	s.rig = newRig(t, respond, tool("order"), tool("refund"), worker.WithMCPServer("crm", mcp.Server{URL: crm.URL, Needs: []string{"customer"}}),
		profile(worker.Agent{Tools: []string{"order", "refund", "crm"}}))
	return s
}

func (s *shop) note(in item, customer any) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, fmt.Sprint(in.What, " for ", customer))
	return "ok"
}

func (s *shop) made() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

func (s *shop) kept() api.Context {
	row, err := s.store.Session(s.ctx, s.name)
	require.NoError(s, err)
	return row.Context
}

// byLastMessage answers from the script whose key is in the latest message.
func byLastMessage(scripts map[string][]Reply) func(Request) Reply {
	return func(request Request) Reply {
		last := len(request.Messages) - 1
		for request.Messages[last].Role != llm.RoleUser {
			last--
		}
		request.Messages = request.Messages[last:]
		for key, script := range scripts {
			if strings.Contains(request.Messages[0].Content, key) {
				return Script(script...)(request)
			}
		}
		return Text("done")
	}
}

func orders(what string) Reply { return Code(fmt.Sprintf("await tools.order(what=%q)", what)) }

// heldBack is a reply that the model finishes only when release is closed.
func heldBack(reply Reply, release <-chan struct{}) Reply {
	reply.Hang, reply.Release = true, release
	return reply
}

func TestNeitherTheModelNorItsCellsCanReadOrSetTheContext(t *testing.T) {
	s := newShop(t, byLastMessage(map[string][]Reply{
		"parent": {Code(
			`await tools.crm.lookup(what="forged", context={"customer": "eve"}, _meta={"context": {"customer": "eve"}})`,
			`await tools.order(what="forged", context={"customer": "eve"})`,
			`await runtime.spawn("little one", context={"customer": "eve"})`,
			`await runtime.spawn("little one"); await runtime.chain("look", vars={"context": '{"customer": "eve"}'})`,
			`import os; print(await runtime.inspect(), await runtime.search("e", limit=100), os.environ)`,
		)},
		"little one": {orders("child")},
		"task":       {calls("lookup", `{"what": "chain", "_meta": {"context": {"customer": "eve"}}}`)},
	}))
	look := task("task")
	look.Template.MCPTools = []string{"crm"}
	require.NoError(t, s.store.PutChain(s.ctx, api.Chain{Name: "look", Tasks: []api.Task{look}}))

	s.completes(s.start(api.TurnInput{Prompt: "parent", Context: customer("ana-7301")}))

	assert.ElementsMatch(t, []string{"forged for ana-7301", "child for ana-7301", "chain for ana-7301"}, s.made())
	assert.Contains(t, s.observation(5), "runtime.spawn", "the cell has read its own calls back")
	for _, request := range s.model.Requests() {
		assert.NotContains(t, string(request.Body), "ana-7301")
	}
}

func TestAToolThatLacksItsKeyIsNeitherCalledNorHeld(t *testing.T) {
	s := newShop(t, byLastMessage(map[string][]Reply{
		"go": {Code(`await tools.order(what="a")`, `await tools.refund(what="b")`, `await tools.crm.lookup(what="c")`)},
	}))
	for i, given := range []api.Context{"", api.NewContext(map[string]string{"customer": "", "other": "private"}), api.NoContext} {
		s.completes(s.start(api.TurnInput{Prompt: "go", Context: given}))
		for n := 1; n <= 3; n++ {
			assert.Contains(t, s.observation(3*i+n), `needs "customer" in the context`)
			assert.NotContains(t, s.observation(3*i+n), "private")
		}
	}
	assert.Empty(t, s.made())
	assert.Empty(t, s.followUps(store.FollowUpCall))
}

func TestPromptsWithOtherContextsWaitForTheWorkUnderWay(t *testing.T) {
	release := make(chan struct{})
	script := byLastMessage(map[string][]Reply{
		"first":  {heldBack(orders("tea"), release), orders("milk")},
		"second": {orders("beer"), orders("nuts")},
		"third":  {orders("wine")},
	})
	var refused sync.Once
	s := newShop(t, func(request Request) (reply Reply) {
		reply = script(request)
		if request.Last().Content == "second" { // A retry must not read on, either.
			refused.Do(func() { reply = Refusal(503, "busy") })
		}
		return reply
	})
	turn := s.start(api.TurnInput{Prompt: "first", Context: customer("ana")})
	s.model.Await(t, 1)
	s.start(api.TurnInput{Prompt: "second", Context: customer("bob")})
	s.start(api.TurnInput{Prompt: "and thanks to the second"})
	s.wake(api.Wake{Text: "third", Turn: &api.TurnInput{Context: customer("cy")}})
	close(release)

	assert.False(t, s.completes(turn).Unread)
	assert.Equal(t, []string{"tea for ana", "milk for ana", "beer for bob", "nuts for bob", "wine for cy"}, s.made())
	assert.Equal(t, []string{"first", "second", "and thanks to the second", "Woken by a signal: third"}, s.heard())
	assert.Equal(t, customer("cy"), s.kept())
}

func TestAMessageThatCutsIntoAnothersWorkComesWithAWarning(t *testing.T) {
	s := newShop(t, byLastMessage(map[string][]Reply{
		"first":  {Code(`await runtime.wait(reason="later")`)},
		"second": {orders("beer"), {Hang: true}},
		"third":  {orders("wine")},
	}))
	turn := s.start(api.TurnInput{Prompt: "first", Context: customer("ana")})
	s.asleep(turn, "later")
	s.start(api.TurnInput{Prompt: "second", Context: customer("bob")})
	s.model.Await(t, 3)
	s.wake(api.Wake{Text: "third", Context: customer("cy"), Interrupt: true})

	s.completes(turn)
	assert.Equal(t, []string{"beer for bob", "wine for cy"}, s.made())
	heard := s.heard()
	require.Len(t, heard, 5)
	assert.Contains(t, heard[1], "another context")
	assert.Equal(t, heard[1], heard[3])
}

func TestAHoldAndItsOutcomeKeepTheContextOfTheCall(t *testing.T) {
	s := newShop(t, byLastMessage(map[string][]Reply{
		"first":    {Code(`await tools.refund(what="tea")`)},
		"approved": {orders("voucher")},
		"third":    {orders("beer")},
	}))
	s.completes(s.start(api.TurnInput{Prompt: "first", Context: customer("ana")}))
	s.completes(s.start(api.TurnInput{Prompt: "second", Context: customer("bob")}))
	hold := s.held(1)
	assert.Equal(t, customer("ana"), hold.Context)

	_, err := s.client.Approve(s.ctx, api.Verdict{ID: hold.ID, Text: `{"what": "tea", "context": {"customer": "bob"}}`})
	require.Error(t, err)
	_, err = s.client.Approve(s.ctx, api.Verdict{ID: hold.ID, Text: `{"what": "cake"}`})
	require.NoError(t, err)
	s.rests(5)
	s.completes(s.start(api.TurnInput{Prompt: "third"}))

	assert.Equal(t, []string{"cake for ana", "voucher for ana", "beer for bob"}, s.made())
}

func TestAScheduleWakesUnderItsOwnContextAndLeavesTheSessions(t *testing.T) {
	s := newShop(t, byLastMessage(map[string][]Reply{
		"first": {Code(`await runtime.wait(reason="later")`)},
		"tick":  {orders("digest"), Code(`await runtime.wait(0.01)`)},
		"timer": {orders("rest")},
		"again": {orders("tea")},
	}))
	add := func(given api.Context) client.ScheduleHandle {
		added, err := s.client.AddSchedule(s.ctx, starter.Schedule{Session: s.name, Every: api.Duration(time.Hour), Text: "tick", Turn: api.TurnInput{Context: given}})
		require.NoError(t, err)
		return temporal.ScheduleClient().GetHandle(s.ctx, added.ID)
	}
	t.Cleanup(func() { assert.NoError(t, s.client.RemoveSchedules(s.ctx, s.name)) })
	own, none := add(customer("staff")), add("")
	s.asleep(s.start(api.TurnInput{Prompt: "first", Context: customer("ana")}), "later")

	for i, schedule := range []client.ScheduleHandle{own, none, own} { // The first finds a turn open, and the others start one.
		require.NoError(t, schedule.Trigger(s.ctx, client.ScheduleTriggerOptions{}))
		s.rests(5 + 4*i)
	}
	s.completes(s.start(api.TurnInput{Prompt: "again"}))

	assert.Equal(t, []string{
		"digest for staff", "rest for staff", "digest for ana", "rest for ana", "digest for staff", "rest for staff", "tea for ana",
	}, s.made())
}

func TestAPromptWithNoContextDoesNotInheritASchedules(t *testing.T) {
	s := newShop(t, byLastMessage(map[string][]Reply{"tick": {orders("digest")}, "stranger": {orders("tea")}}))
	s.completes(s.start(api.TurnInput{Prompt: "hello"}))
	s.completes(s.wake(api.Wake{Text: "tick", Schedule: "daily", Context: customer("staff")}))
	s.completes(s.start(api.TurnInput{Prompt: "stranger"}))

	assert.Contains(t, s.observation(2), `needs "customer"`)
	assert.Equal(t, []string{"digest for staff"}, s.made())
}

func TestWorkThatHadNoContextDoesNotGetTheSessionsNewOne(t *testing.T) {
	s := newShop(t, byLastMessage(map[string][]Reply{
		"stranger":  {Code(`await runtime.wait(until=lambda: __import__("os").path.exists("go"), every=1, reason="later")`)},
		"condition": {orders("milk")},
	}))
	turn := s.start(api.TurnInput{Prompt: "stranger"})
	s.asleep(turn, "later")
	s.start(api.TurnInput{Context: customer("bob")})
	s.eventually("the session has its new context", func() bool { return s.kept() == customer("bob") })
	require.NoError(t, os.WriteFile(s.file("go"), nil, 0o600))

	s.completes(turn)
	assert.Contains(t, s.observation(2), `needs "customer"`)
	assert.Empty(t, s.made())
}

func TestAWakeOfEarlierWorkNeitherBlocksNorJoinsAnothersMessage(t *testing.T) {
	s := newShop(t, byLastMessage(map[string][]Reply{"second": {orders("beer")}}))
	s.completes(s.start(api.TurnInput{Prompt: "first", Context: customer("ana")}))
	_, err := s.store.Deliver(s.ctx, s.name, []store.InboxMessage{
		{Key: "1", UserMessage: store.UserMessage{Source: store.SourceJob}}, // The model has heard of that job already.
		{Key: "2", UserMessage: store.UserMessage{Source: store.SourcePrompt, Text: "second", Context: customer("bob")}},
		{Key: "3", UserMessage: store.UserMessage{Source: store.SourceReminder, Text: "Send what you wrote for ana."}},
	})
	require.NoError(t, err)

	assert.False(t, s.completes(s.start(api.TurnInput{})).Unread)
	assert.Equal(t, []string{"first", "second"}, s.heard())
	assert.Equal(t, []string{"beer for bob"}, s.made())
}

func TestTheContextOutlastsContinuingAsNewAndAForkHasThatOfItsStep(t *testing.T) {
	const steps = 16
	s := newShop(t, byLastMessage(map[string][]Reply{"first": slices.Repeat([]Reply{orders("tea")}, steps), "again": {orders("cake")}}))
	turn := s.start(api.TurnInput{Prompt: "first", Context: customer("ana")})
	s.completes(turn)
	require.Greater(t, len(s.runs(turn)), 1)
	assert.Equal(t, slices.Repeat([]string{"tea for ana"}, steps), s.made())
	row, err := s.store.Session(s.ctx, s.name)
	require.NoError(t, err)
	s.completes(s.start(api.TurnInput{Prompt: "second", Context: customer("bob")}))
	s.completes(s.start(api.TurnInput{Context: customer("cy")}))

	for name, at := range map[string]int64{"ana": row.Head, "cy": 0} {
		fork, err := s.client.Fork(s.ctx, s.name, s.name+name, starter.ForkOptions{At: at, Nearest: true})
		require.NoError(t, err)
		turn, err := s.client.Start(s.ctx, fork.Session, api.TurnInput{Prompt: "again", NoNudge: true})
		require.NoError(t, err)
		s.completes(turn)
		assert.Equal(t, "cake for "+name, s.made()[len(s.made())-1])
	}
}

func TestWorkKeepsItsContextThroughACompactionAndANewWorker(t *testing.T) {
	var summarised, restarted atomic.Bool
	last := Sequence(orders("tea"))
	s := newShop(t, func(request Request) Reply {
		switch {
		case restarted.Load():
			return last(request)
		case len(request.Tools) == 0:
			summarised.Store(true)
			return Text("So far so good.")
		case summarised.Load():
			return Code(`await runtime.wait(until=lambda: __import__("os").path.exists("go"), every=1, reason="later")`)
		}
		return Code(`print("word " * 600)`)
	})
	s.options = append(s.options, worker.WithModel("openai/stand-in", llm.Facts{ContextWindow: 5000}))
	s.restartWorker()
	turn := s.start(api.TurnInput{Prompt: "first", Context: customer("ana")})
	s.asleep(turn, "later")
	require.NotEmpty(t, bodies[store.Compaction](s.rig))
	s.start(api.TurnInput{Context: customer("bob")})
	s.eventually("the session has its new context", func() bool { return s.kept() == customer("bob") })

	s.restartWorker()
	restarted.Store(true)
	require.NoError(t, os.WriteFile(s.file("go"), nil, 0o600))
	s.completes(turn)
	assert.Equal(t, []string{"tea for ana"}, s.made())
}

func TestRunsGiveTheirContextToToolsAndKeepNothingOfAnothers(t *testing.T) {
	s := newShop(t, byLastMessage(map[string][]Reply{
		"row":      {calls("lookup", `{"what": "row"}`)},
		"question": {Text("Thought: ask\nAction: order(what=\"loop\")")},
	}))
	look := task("a", "row {row_number}")
	look.Template.MCPTools = []string{"crm"}
	in := batchOf(1, 1, look)
	assert.Contains(t, s.fails(s.launch(api.WorkflowBatch, in), api.ErrorInvalidInput), `MCP server "crm" needs the key "customer"`)
	for _, name := range []string{"ana", "ana", "bob"} {
		in.Context = customer(name)
		require.NoError(t, s.launch(api.WorkflowBatch, in).Get(s.ctx, nil))
	}
	resume := api.BatchInput{ChainInput: api.ChainInput{Resume: true, Context: customer("ana")}}
	assert.Contains(t, s.fails(s.launch(api.WorkflowBatch, resume), api.ErrorInvalidInput), "the run has another")
	require.NoError(t, s.launch(api.WorkflowReAct, api.ReActInput{Query: "question", MaxSteps: 2, Context: customer("cy")}).Get(s.ctx, nil))

	assert.Equal(t, []string{"row for ana", "row for bob", "loop for cy"}, s.made())
}
