package react

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/react/syntax"
	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/store"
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
type Toolbox struct{ toolbox.Set }

// NewToolbox returns the calculator, a search of one knowledge base, and the extra tools. One of
// those replaces a built-in tool of the same name.
func NewToolbox(kb *knowledge.Library, base string, extra ...tools.Tool) *Toolbox {
	var own toolbox.Set
	own.Add(extra...)
	box := new(Toolbox)
	box.Add(slices.DeleteFunc([]tools.Tool{calculate, retrieve(kb, base)}, func(tool tools.Tool) bool { return own.Has(tool.Name) })...)
	box.Add(extra...)
	return box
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
		Whole bool   `json:"whole,omitempty"`
	}
	tool := tools.Func("retrieve_from_kb", "searches a knowledge base", func(ctx context.Context, in search) (string, error) {
		hits, err := kb.Search(ctx, base, in.Query, min(*cmp.Or(in.TopK, new(3)), knowledge.MaxHits))
		if errors.Is(err, knowledge.ErrNoBase) && base == defaults.KB {
			err = nil // Nothing has been added yet.
		}
		if in.Whole {
			return knowledge.FormatWhole(hits), err
		}
		return knowledge.Format(hits), err
	})
	tool.Parameters = []byte(`{"type":"object","properties":{"query":{"type":"string"},"top_k":{"type":"integer","minimum":1,"default":3},` +
		`"whole":{"type":"boolean","default":false}},"required":["query"],"additionalProperties":false}`)
	return repeatable(tool)
}

func repeatable(tool tools.Tool) tools.Tool {
	tool.Repeatable = true
	return tool
}

// Run returns an action's observation, and keeps no ledger. A tool's failure is an observation too.
func (b *Toolbox) Run(ctx context.Context, action syntax.Call) string {
	call := b.prepare(action)
	outcome, err := call.Make(ctx, toolbox.NoLedger)
	if err != nil {
		outcome = toolbox.Outcome{Status: store.CallError, Error: err.Error()}
	}
	return b.observation(call, outcome)
}

func (b *Toolbox) prepare(action syntax.Call) *toolbox.Call {
	named, _ := plainjson.Marshal(action.Named) // The parser has made them JSON.
	return b.Prepare(action.Name, action.Positional, named)
}

func (b *Toolbox) observation(call *toolbox.Call, outcome toolbox.Outcome) string {
	text := outcome.Text
	switch {
	case outcome.Status == store.CallUnknown:
		text = toolbox.Unknown(outcome.Error)
	case !b.Has(call.Name):
		text = fmt.Sprintf("%s '%.100s'. Available tools: %s", unknownTool, call.Name, b.Names())
	case outcome.Status == store.CallError:
		text = toolFailed + call.Name + ": " + outcome.Error
	}
	return cmp.Or(job.Clip(strings.ToValidUTF8(text, "\uFFFD"), maxObservationBytes), "(no output)")
}

// Failed reports whether an observation is anything but a tool's result.
func Failed(observation string) bool {
	return slices.ContainsFunc([]string{"Error: ", toolFailed, toolbox.UnknownPrefix, "Skipped: "}, func(prefix string) bool {
		return strings.HasPrefix(observation, prefix)
	})
}

// systemPrompt explains the format, and lists the tools as a model is to call them.
func (b *Toolbox) systemPrompt() string {
	// Adapters are trained on this prompt, so it must not change. A model learns of "whole" from an answer that is cut.
	listed := strings.Replace(strings.Join(b.Describe(), "\n"), "retrieve_from_kb(query, top_k=3, whole=false)", "retrieve_from_kb(query, top_k=3)", 1)
	return format + "\n" + listed
}
