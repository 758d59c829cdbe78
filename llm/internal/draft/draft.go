// Package draft assembles a reply from the pieces of a stream, in time linear in
// its length, and passes each piece on. It knows no wire format.
package draft

import (
	"encoding/json"
	"strings"

	"github.com/dormouse/dormouse/llm"
)

const maxSize = 16 << 20

// BlockSize is charged for each tool call or other block, so that empty ones are bounded too.
const BlockSize = 256

// A Draft is a reply that is still being written.
type Draft struct {
	onDelta func(llm.Delta)

	reasoning, content strings.Builder
	calls              []*Call
	think              thinkFilter
	size               int
}

// A Call is a tool call that is still being written.
type Call struct {
	ID, Name string
	Extra    json.RawMessage

	position  int
	arguments strings.Builder
}

// Arguments returns the arguments so far.
func (c *Call) Arguments() string { return c.arguments.String() }

// SetArguments replaces the arguments, where a server has stated them again.
func (c *Call) SetArguments(text string) {
	c.arguments.Reset()
	c.arguments.WriteString(text)
}

// New returns an empty draft that reports to onDelta, which may be nil.
func New(onDelta func(llm.Delta)) *Draft {
	d := &Draft{onDelta: onDelta}
	d.think.emit = d.write
	return d
}

// AddReasoning adds to the reasoning.
func (d *Draft) AddReasoning(text string) {
	d.size += len(text)
	d.write(llm.DeltaReasoning, text)
}

// AddContent adds to the content. A <think> block at its start is reasoning.
func (d *Draft) AddContent(text string) {
	d.size += len(text)
	d.think.write(text)
}

// AddCall starts another tool call.
func (d *Draft) AddCall() *Call {
	d.size += BlockSize
	call := &Call{position: len(d.calls)}
	d.calls = append(d.calls, call)
	return call
}

// AddArguments adds to a call's arguments.
func (d *Draft) AddArguments(call *Call, text string) {
	d.size += len(text)
	call.arguments.WriteString(text)
	d.report(llm.Delta{Kind: llm.DeltaArguments, Call: call.position, Text: text})
}

// Charge counts bytes that the reply keeps outside its text against its limit.
func (d *Draft) Charge(size int) { d.size += size }

// Size grows whenever the model writes anything.
func (d *Draft) Size() int { return d.size }

// Err reports a reply that has outgrown its limit: a model that never stops.
func (d *Draft) Err() error {
	if d.size > maxSize {
		return &llm.Error{Kind: llm.Permanent, Message: "the reply is larger than 16 MiB; set a limit on its tokens"}
	}
	return nil
}

// Message ends the draft and returns the reply.
func (d *Draft) Message() llm.Message {
	d.think.flush()
	message := llm.Message{Role: llm.RoleAssistant, Content: d.content.String(), Reasoning: d.reasoning.String()}
	for _, call := range d.calls {
		message.ToolCalls = append(message.ToolCalls,
			llm.ToolCall{ID: call.ID, Name: call.Name, Arguments: call.Arguments(), Extra: call.Extra})
	}
	return message
}

func (d *Draft) write(kind llm.DeltaKind, text string) {
	if kind == llm.DeltaReasoning {
		d.reasoning.WriteString(text)
	} else {
		d.content.WriteString(text)
	}
	d.report(llm.Delta{Kind: kind, Text: text})
}

func (d *Draft) report(delta llm.Delta) {
	if d.onDelta != nil && delta.Text != "" {
		d.onDelta(delta)
	}
}

// Replay returns a past call's arguments as a server will take them: anything
// but a JSON object becomes {}, or every later request would be refused.
func Replay(arguments string) string {
	if IsObject(arguments) {
		return arguments
	}
	return "{}"
}

// IsObject reports whether text is one whole JSON object.
func IsObject(text string) bool {
	trimmed := strings.TrimSpace(text)
	return strings.HasPrefix(trimmed, "{") && strings.HasSuffix(trimmed, "}") && json.Valid([]byte(text))
}
