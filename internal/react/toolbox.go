package react

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/tools"
	"github.com/dormouse/dormouse/tools/calculator"
	"github.com/dormouse/dormouse/tools/knowledge"
)

const (
	maxObservationBytes = 100 << 10

	unknownTool = "Error: Unknown tool"
	toolFailed  = "Error executing "
)

const format = `Answer the question. To use a tool, write:
Thought: why
Action: tool(arguments)
Then stop: the next message is the tool's result. When you know the answer, write:
Thought: why
Final Answer: the answer

Tools:`

// Toolbox is the tools of one run.
type Toolbox struct{ tools []tools.Tool }

// NewToolbox returns the calculator, a search of one knowledge base, and the extra tools. One of
// those replaces a built-in tool of the same name. One that needs approval is left out, as a loop
// cannot wait for a person.
func NewToolbox(kb *knowledge.Library, base string, extra ...tools.Tool) *Toolbox {
	box := new(Toolbox)
	for _, tool := range extra {
		if !tool.Approval {
			tool.Name = flatName(tool.Name, slices.Concat(extra, box.tools))
			box.add(timed(tool))
		}
	}
	builtIn := slices.DeleteFunc([]tools.Tool{calculate, retrieve(kb, base)}, func(tool tools.Tool) bool {
		_, replaced := box.find(tool.Name)
		return replaced
	})
	box.tools = append(builtIn, box.tools...)
	return box
}

// flatName turns crm.lookup into crm_lookup, which an Action line can hold, and which no other tool has.
func flatName(name string, all []tools.Tool) string {
	if !strings.Contains(name, ".") {
		return name
	}
	name = strings.ReplaceAll(name, ".", "_")
	for slices.ContainsFunc(all, func(t tools.Tool) bool { return t.Name == name }) {
		name += "_"
	}
	return name
}

var calculate = repeatable(tools.Func("calculator", `does arithmetic, as in calculator("70 * 7.5")`,
	func(_ context.Context, in struct {
		Expression string `json:"expression"`
	}) (string, error) {
		return calculator.Evaluate(in.Expression)
	}))

func retrieve(kb *knowledge.Library, base string) tools.Tool {
	type search struct {
		Query string `json:"query"`
		TopK  *int   `json:"top_k,omitempty"`
	}
	tool := tools.Func("retrieve_from_kb", "searches a knowledge base", func(ctx context.Context, in search) (string, error) {
		hits, err := kb.Search(ctx, base, in.Query, min(*cmp.Or(in.TopK, new(3)), knowledge.MaxHits))
		if errors.Is(err, knowledge.ErrNoBase) && base == api.DefaultKB {
			err = nil // Nothing has been added yet.
		}
		return knowledge.Format(hits), err
	})
	tool.Parameters = []byte(`{"type":"object","properties":{"query":{"type":"string"},"top_k":{"type":"integer","minimum":1,"default":3}},` +
		`"required":["query"],"additionalProperties":false}`)
	return repeatable(tool)
}

func repeatable(tool tools.Tool) tools.Tool {
	tool.Repeatable = true
	return tool
}

// timed gives up on a tool that outlasts its time, even if it does not heed its context.
func timed(tool tools.Tool) tools.Tool {
	call := tool.Call
	tool.Call = func(ctx context.Context, arguments json.RawMessage) (string, error) {
		text, err := job.CallFunc(ctx, func(ctx context.Context) (string, error) { return call(ctx, arguments) })
		if errors.As(err, new(job.AbandonedError)) {
			err = unseenError{err}
		}
		return text, err
	}
	return tool
}

// unseenError is a call that nobody saw end.
type unseenError struct{ error }

func (e unseenError) Unwrap() error { return e.error }

// add leaves out a tool whose name is taken.
func (b *Toolbox) add(more ...tools.Tool) {
	for _, tool := range more {
		if !slices.ContainsFunc(b.tools, func(t tools.Tool) bool { return t.Name == tool.Name }) {
			b.tools = append(b.tools, tool)
		}
	}
}

func (b *Toolbox) find(name string) (tools.Tool, bool) {
	i := slices.IndexFunc(b.tools, func(t tools.Tool) bool { return t.Name == name })
	if i < 0 {
		i = slices.IndexFunc(b.tools, func(t tools.Tool) bool { return strings.EqualFold(t.Name, name) })
	}
	if i < 0 {
		return tools.Tool{}, false
	}
	return b.tools[i], true
}

// Run returns a call's observation. A tool's failure is one too.
func (b *Toolbox) Run(ctx context.Context, call syntax.Call) string {
	observation, _ := b.run(ctx, call)
	return observation
}

// run also returns an error if the call was not seen to end.
func (b *Toolbox) run(ctx context.Context, call syntax.Call) (string, error) {
	tool, known := b.find(call.Name)
	if !known {
		var names []string
		for _, tool := range b.tools {
			names = append(names, tool.Name)
		}
		return fmt.Sprintf("%s '%.100s'. Available tools: %s", unknownTool, call.Name, strings.Join(names, ", ")), nil
	}
	var text string
	arguments, err := signatureOf(tool).Bind(call.Positional, call.Named)
	if err == nil {
		text, err = tool.Call(ctx, arguments)
	}
	if err != nil {
		text = toolFailed + tool.Name + ": " + err.Error()
	}
	if !errors.As(err, new(unseenError)) && (err == nil || !tool.Repeatable || ctx.Err() == nil) {
		err = nil
	}
	return cmp.Or(job.Clip(strings.ToValidUTF8(text, "\uFFFD"), maxObservationBytes), "(no output)"), err
}

// Failed reports whether an observation is anything but a tool's result.
func Failed(observation string) bool {
	return slices.ContainsFunc([]string{"Error: ", toolFailed, job.UnknownPrefix, "Skipped: "}, func(prefix string) bool {
		return strings.HasPrefix(observation, prefix)
	})
}

// systemPrompt explains the format, and lists the tools as a model is to call them.
func (b *Toolbox) systemPrompt() string {
	lines := []string{format}
	for _, tool := range b.tools {
		description := strings.Join(strings.Fields(tool.Description), " ")
		lines = append(lines, strings.TrimSuffix(signatureOf(tool).Written+": "+description, ": "))
	}
	return strings.Join(lines, "\n")
}
