package modeltest_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/openai"
)

var (
	user      = llm.Message{Role: llm.RoleUser, Content: "hi"}
	assistant = llm.Message{Role: llm.RoleAssistant, Content: "hello"}
)

func calls(ids ...string) llm.Message {
	m := llm.Message{Role: llm.RoleAssistant}
	for _, id := range ids {
		m.ToolCalls = append(m.ToolCalls, llm.ToolCall{ID: id, Name: "python", Arguments: "{}"})
	}
	return m
}

func result(id string) llm.Message {
	return llm.Message{Role: llm.RoleTool, ToolCallID: id, Content: "ok"}
}

func ask(ctx context.Context, s *modeltest.Server, onDelta func(llm.Delta), messages ...llm.Message) (llm.Response, error) {
	provider, err := openai.New(openai.Config{BaseURL: s.URL})
	if err != nil {
		return llm.Response{}, err
	}
	return provider.Generate(ctx, llm.Request{Model: "m", Messages: messages}, onDelta)
}

func say(t *testing.T, s *modeltest.Server, messages ...llm.Message) string {
	t.Helper()
	response, err := ask(t.Context(), s, nil, messages...)
	require.NoError(t, err)
	return response.Message.Content
}

func TestRepliesArePicked(t *testing.T) {
	a, b := modeltest.Text("a"), modeltest.Text("b")
	t.Run("by the conversation", func(t *testing.T) {
		s := modeltest.New(t, modeltest.Script(a, b))
		assert.Equal(t, []string{"a", "a", "b", "done"},
			[]string{say(t, s, user), say(t, s, user), say(t, s, assistant), say(t, s, assistant, assistant)})
	})
	t.Run("by arrival", func(t *testing.T) {
		s := modeltest.New(t, modeltest.Sequence(a, b))
		assert.Equal(t, []string{"a", "b", "done"}, []string{say(t, s, user), say(t, s, user), say(t, s, user)})
	})
	t.Run("by number, keeping nothing", func(t *testing.T) {
		s := modeltest.Instant(func(n int) modeltest.Reply { return modeltest.Text(strconv.Itoa(n)) })
		defer s.Close()
		assert.Equal(t, []string{"1", "2"}, []string{say(t, s), say(t, s)})
		assert.Empty(t, s.Requests())
	})
}

func TestValidConversationIsRecorded(t *testing.T) {
	s := modeltest.New(t, modeltest.Script())
	conversation := []llm.Message{user, calls("a", "b"), result("b"), result("a"), user}
	say(t, s, conversation...)
	assert.Equal(t, conversation, s.Await(t, 1).Messages)
}

// A spy keeps the complaint that would have failed the test.
type spy struct {
	testing.TB
	complaint chan string
}

func (s spy) Errorf(format string, args ...any) { s.complaint <- fmt.Sprintf(format, args...) }

func TestInvalidConversationFailsTheTest(t *testing.T) {
	for name, conversation := range map[string][]llm.Message{
		"no messages":             {},
		"no result":               {calls("a")},
		"a result that is late":   {calls("a"), user, result("a")},
		"two results":             {calls("a"), result("a"), result("a")},
		"a result with no call":   {user, result("a")},
		"no id":                   {calls(""), result("")},
		"one id for two calls":    {calls("a", "a"), result("a"), result("a")},
		"an id from an old reply": {calls("a"), result("a"), calls("a"), result("a")},
	} {
		t.Run(name, func(t *testing.T) {
			test := spy{TB: t, complaint: make(chan string, 1)}
			_, err := ask(t.Context(), modeltest.New(test, modeltest.Script()), nil, conversation...)
			require.ErrorContains(t, err, "HTTP 400")
			assert.Contains(t, <-test.complaint, "invalid request")
		})
	}
}

func TestHangEnds(t *testing.T) {
	t.Run("when it is released", func(t *testing.T) {
		release := make(chan struct{})
		s := modeltest.New(t, modeltest.Script(modeltest.Reply{Content: "a", Hang: true, Release: release}))
		response, err := ask(t.Context(), s, func(llm.Delta) { close(release) }, user)
		require.NoError(t, err)
		assert.Equal(t, "a", response.Message.Content)

		s.Close()
		select {
		case <-s.Await(t, 1).Gone:
			t.Error("a client that got its whole reply was said to be gone")
		default:
		}
	})
	t.Run("when the server closes", func(t *testing.T) {
		s := modeltest.Start(modeltest.Script(modeltest.Reply{Content: "a", Hang: true}))
		_, err := ask(t.Context(), s, func(llm.Delta) { s.Close() }, user)
		assert.ErrorContains(t, err, "before the reply was complete")
	})
}
