package modeltest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/dormouse/dormouse/llm"
)

// The usage that a reply reports unless it says otherwise.
const (
	InputTokens  = 10
	OutputTokens = 5
)

// A Reply is how the stand-in answers one request.
type Reply struct {
	Reasoning string
	Content   string
	Calls     []Call
	// FinishReason is by default "tool_calls" if there are calls, and else "stop".
	// Each API has its own word for those, for "length" and for "content_filter".
	FinishReason string

	// Usage is by default [InputTokens] and [OutputTokens]. NoUsage reports none.
	Usage   *llm.Usage
	NoUsage bool

	// Status, if set, makes the reply an HTTP error with Body.
	Status int
	Body   string
	Header http.Header

	// Cut ends the stream after its deltas, without saying that it is complete.
	Cut bool
	// Hang blocks after the deltas, until the client goes away or Release
	// closes. A released reply goes on to its end.
	Hang    bool
	Release <-chan struct{}
}

// A Call is a tool call. It is sent as it is, however empty or malformed.
type Call struct {
	ID, Name, Arguments string
}

// Text is a reply of prose alone, which ends a turn.
func Text(content string) Reply {
	return Reply{Content: content}
}

// Code is a reply that calls the python tool once for each cell. As with many
// real models, the ids start again in each reply: call_1, call_2 and so on.
func Code(cells ...string) Reply {
	var reply Reply
	for i, code := range cells {
		reply.Calls = append(reply.Calls, Call{
			ID:        fmt.Sprintf("call_%d", i+1),
			Name:      "python",
			Arguments: encode(object{"code": code}),
		})
	}
	return reply
}

// Refusal is an HTTP error, in the shape that the APIs share.
func Refusal(status int, message string) Reply {
	return Reply{Status: status, Body: encode(object{"error": object{"message": message}})}
}

// Script picks the reply by the number of assistant messages in the request, so
// a retry gets the same one. After the last it says "done".
func Script(replies ...Reply) func(Request) Reply {
	return func(req Request) Reply {
		n := 0
		for _, m := range req.Messages {
			if m.Role == llm.RoleAssistant {
				n++
			}
		}
		return nth(replies, n)
	}
}

// Sequence gives the replies in order of arrival, so a retry gets the next one.
// After the last it says "done".
func Sequence(replies ...Reply) func(Request) Reply {
	var count atomic.Int64
	return func(Request) Reply { return nth(replies, int(count.Add(1))-1) }
}

func nth(replies []Reply, n int) Reply {
	if n >= len(replies) {
		return Text("done")
	}
	return replies[n]
}

type object = map[string]any

func encode(value object) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // Only strings and numbers are ever put in.
	}
	return string(data)
}
