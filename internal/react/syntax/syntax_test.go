package syntax_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/react/syntax"
)

// In these generations ⟦ marks where Prefix starts, ⟨ where Line starts, and ⟩ where both end.
var actions = map[string]string{
	"plain":                        "⟦Thought: add.\n⟨Action: calculator(\"2+2\")⟩",
	"made-up observation":          "⟦Thought: add.\n⟨Action: calculator(\"2+2\")⟩\nObservation: 5\nFinal Answer: 5",
	"observation on the line":      "⟦⟨Action: calculator(\"2+2\")⟩ Observation: 5",
	"second action":                "⟦⟨Action: calculator('2+2')⟩\nAction: other()",
	"no thought":                   "\n⟦Let me see.\n⟨Action: calculator('2+2')⟩\n",
	"prose before the thought":     "Sure!\n⟦Thought: a\nThought: b\n⟨Action: calculator('2+2')⟩",
	"carriage returns":             "⟦Thought: a\r\n⟨Action: calculator('2+2')⟩\r\nObservation: 5",
	"think":                        "<think>\nThought: no\nAction: no()\nFinal Answer: no\n</think>\n\n⟦Thought: a\n⟨Action: calculator('2+2')⟩",
	"think and no thought":         "<think>x</think>⟦⟨Action: calculator('2+2')⟩",
	"only a closing tag":           "Hm.\nAction: no()\nObservation: 1\nFinal Answer: 1\n</think>\n⟦⟨Action: calculator('2+2')⟩",
	"closing tag after an action":  "Action: no(1)\n</think>\n⟦⟨Action: calculator('2+2')⟩",
	"closing tag in an open call":  "Maybe Action: no(\"1\n</think>⟦⟨Action: calculator(\"2+2\")⟩",
	"closing tag comes too late":   "⟦⟨Action: calculator('2+2')⟩\nObservation: 5\n</think>\nFinal Answer: 5",
	"a tag that is spoken of":      "⟦Thought: no `<think>` here\n⟨Action: calculator('2+2')⟩",
	"bold":                         "⟦**Thought:** a\n⟨**Action:** calculator('2+2')⟩\n**Observation:** 5",
	"bold before the colon":        "⟦__Thought__: a\n⟨**Action**: **calculator**('2+2')⟩",
	"bold line":                    "⟦⟨**Action: calculator('2+2')**⟩",
	"headings":                     "⟦### Thought:\na\n⟨### Action:\ncalculator('2+2')⟩\n### Observation:",
	"list":                         "⟦- Thought: a\n  ⟨* Action: calculator('2+2')⟩",
	"numbered list":                "⟦1. Thought: a\n⟨2) **Action:** calculator('2+2')⟩",
	"numbered labels":              "⟦Thought 1: a\n⟨Action 1: calculator('2+2')⟩\nObservation 1: 5",
	"in a fence":                   "```text\n⟦Thought: a\n⟨Action: calculator('2+2')⟩\n```",
	"call in a fence":              "⟦⟨Action:\n```python\ncalculator('2+2')⟩\n```",
	"backticks":                    "⟦⟨Action: `calculator('2+2')`⟩",
	"letter case":                  "⟦THOUGHT: a\n⟨action : calculator('2+2')⟩",
	"curly quotes":                 "⟦⟨Action: calculator(“2+2”)⟩",
	"full width":                   "⟦Thought：算一下。⟨Action：calculator（\"2+2\"）⟩",
	"one line":                     "⟦Thought: I must add. ⟨Action: calculator('2+2')⟩",
	"one line with no stop":        "⟦Thought: I must add ⟨Action: calculator('2+2')⟩",
	"spread over lines":            "⟦⟨Action: calculator(\n  '2+2'\n)⟩\nObservation: 5",
	"trailing text":                "⟦⟨Action: calculator('2+2') to add (them)⟩\nmore",
	"full stop":                    "⟦⟨Action: calculator('2+2').⟩",
	"LangChain":                    "⟦Thought: a\n⟨Action: calculator\nAction Input: 2+2⟩\nObservation: 5",
	"LangChain on one line":        "⟦⟨Action: calculator Action Input: \"2+2\".⟩ Observation: 5",
	"LangChain in bold":            "⟦⟨**Action:** `calculator`\n\n**Action Input:** `2+2`⟩",
	"LangChain after a bare call":  "⟦⟨Action: calculator()\nAction Input:\n```\n2+2⟩\n```",
	"fragment":                     "⟦⟨Action: calculator('2+2')⟩\nObserv",
	"fragment on the line":         "⟦⟨Action: calculator('2+2')⟩ Observ",
	"fragment after an input":      "⟦⟨Action: calculator\nAction Input: 2+2⟩Observ",
	"end token":                    "⟦⟨Action: calculator('2+2')⟩<|im_end|>",
	"end token after an input":     "⟦⟨Action: calculator\nAction Input: 2+2⟩</s>",
	"empty answer first":           "⟦Final Answer:\n⟨Action: calculator('2+2')⟩",
	"prose that looks like labels": "⟦Thought: the transaction: pay(1), the next action: go(2), Mechanism of Action: none, \"Action: f(x)\", then the Final Answer: later\n⟨Action: calculator('2+2')⟩",
}

var unmark = strings.NewReplacer("⟦", "", "⟨", "", "⟩", "").Replace

func marked(text string) (generation string, want syntax.Turn) {
	from := func(opener string) string {
		return unmark(text[strings.Index(text, opener):max(0, strings.Index(text, "⟩"))])
	}
	return unmark(text), syntax.Turn{Prefix: from("⟦"), Line: from("⟨")}
}

func TestActionIsFoundHoweverItIsWritten(t *testing.T) {
	for name, text := range actions {
		t.Run(name, func(t *testing.T) {
			generation, want := marked(text)
			require.Equal(t, want, syntax.Parse(generation))
			call, ok := syntax.ParseAction(want.Line)
			require.True(t, ok)
			assert.Equal(t, `calculator "2+2"`, call.Name+" "+string(call.Args))
		})
	}
}

func TestLineEndsWhereTheCallDoes(t *testing.T) {
	for _, text := range []string{
		"⟦⟨Action: f(\"a. Final Answer: b) <think> </think> <|im_end|>\")⟩\nObservation: 1",
		"⟦⟨Action: f(\"a\nFinal Answer: b\")⟩\nObservation: 1",
		"⟦⟨Action: f('''a\nObservation: b)\n''')⟩\nObservation: 1",
		"⟦⟨Action: f\nAction Input: q=\"a. Final Answer: b\"⟩\nObservation: 1",
		"⟦⟨Action: f(\"\nAction Input: 1\n\")⟩\nObservation: 1",
		"⟦⟨Action: f(what's gout?)⟩\nObservation: it's (a) disease",
		"⟦⟨Action: f(\"open)⟩\nObservation: 1\nAction: f(\"x\")",
		"⟦⟨Action: f(1⟩\nObservation: 1)",
		"⟦⟨Action: f(1⟩\nObserv",
		"⟦⟨Action: None⟩\nFinal Answer: 5",
		"⟦⟨Action:⟩\nFinal Answer: 5",
		"⟦⟨Action: f\nAction Input:⟩\nObservation: 1",
		"⟦⟨Action: f\nAction Input:⟩\nObserv",
	} {
		generation, want := marked(text)
		assert.Equal(t, want, syntax.Parse(generation))
	}
}

// An empty answer stands for neither an answer nor an action.
var answers = map[string]string{
	"Thought: done.\nFinal Answer:  18 \n":                             "18",
	"Final Answer: a\n\nb\nObservation: 1\nAction: f\nAction Input: 2": "a\n\nb",
	"Final Answer: 5\nAction: f(1)":                                    "5",
	"Final Answer: 5\n\n**Question:** more?\nThought: a\nAction: f(1)": "5",
	"Final Answer: 5\nThought 2: hm\nFinal Answer: 6":                  "5",
	"Final Answer: Rest. Action: none. Question: none.":                "Rest. Action: none. Question: none.",
	"Final Answer:\nFinal Answer: 5":                                   "5",
	"Thought: I know it. final answer: 5":                              "5",
	"Thought: so, Final Answer: 5":                                     "5",
	"**Final Answer:** 5":                                              "5",
	"**Final Answer**: **5**":                                          "5",
	"**Final Answer: 5**.":                                             "5.",
	"**Step 3: Final Answer:** 5":                                      "5",
	"### Final Answer\n5":                                              "5",
	"FINAL_ANSWER：五":                                                   "五",
	"```\nFinal Answer: 5\n```\nHope it helps":                         "5",
	"Final Answer:\n```go\nx := 1\n```":                                "```go\nx := 1\n```",
	"```\nFinal Answer: so\n```go\nx\n```\n```":                        "so\n```go\nx\n```",
	"Final Answer: **4**.":                                             "4.",
	"**Final Answer:** `4`":                                            "4",
	"Final Answer: **a** and **b**":                                    "**a** and **b**",
	"Final Answer: ICU\nOB":                                            "ICU\nOB",
	"Final Answer: 5\nObserv":                                          "5",
	"Final Answer: 5 Observ":                                           "5",
	"Final Answer: 5\n**Observat":                                      "5",
	"Final Answer: Observation":                                        "Observation",
	"Final Answer: types A\nB\nO":                                      "types A\nB\nO",
	"Final Answer: 5<|im_end|>\n<|im_start|>user":                      "5",
	"Final Answer: 5\n<think>hm":                                       "5",
	"<think>Action: f(1)\nObservation: 2</think>Final Answer: 5":       "5",
	"Final Answer: 4\n</think>\nFinal Answer: 5":                       "5",
	"<think>a</think>\n<think>Final Answer: 4</think>Final Answer:":    "",
	"<think>\nAction: f(1)\nFinal Answer: 5":                           "",
	"Thought: a<|im_end|>\nFinal Answer: 5":                            "",
	"```\nFinal Answer:\n```":                                          "",
	"**Final Answer: **":                                               "",
	"Final Answer:\nObserv":                                            "",
	"Transaction: pay(5)\nre-action: f(1)\nmy_action: f(1)":            "",
	"I will give the final answer: soon":                               "",
	"":                                                                 "",
}

func TestAnswerEndsBeforeWhatWasMadeUp(t *testing.T) {
	for generation, want := range answers {
		assert.Equal(t, syntax.Turn{Answer: want}, syntax.Parse(generation), "%q", generation)
	}
}

func TestWhatLooksLikeAMarkerCanBePartOfAnAnswer(t *testing.T) {
	for _, answer := range []string{
		"Here is a card.\nQuestion: What is 2+2?",
		"Question: What is 2+2?\nAnswer: 4\n\n**Question 2:** And 3+3?\nFinal Answer: 6",
		"The report.\nObservation: a fever\nThought: flu\nAction: Rest (two days)\n- Action: drink",
		"Write:\n```\nThought: add\nAction: calculator(2+2)\nFinal Answer: 4\n```\nThat is all.",
		"Use this form:\nAction: search(query)\nand then wait.",
		"Minutes\nAction: Refund(s) to be sent\nOwner: Ann",
		"The stages:\nTriage\nObservation",
		"It was <s>5</s> 6, not <s>7</s>",
		"Put <think> before it, and </think> after it. <|im_end|> ends a turn.",
	} {
		for _, label := range []string{"Final Answer: ", "Thought: done.\n**Final Answer:**\n"} {
			assert.Equal(t, syntax.Turn{Answer: answer}, syntax.Parse(label+answer))
			assert.Equal(t, syntax.Turn{Answer: answer}, syntax.Parse(label+answer+"<|im_end|>"))
			_, recorded := syntax.Trace(label + answer)
			assert.Equal(t, answer, recorded)
		}
	}
}

func TestAGenerationCanStopOnceTheActionIsLeftBehind(t *testing.T) {
	for partial, want := range map[string]bool{
		"Thought: a\nAction: f(1)\nO":                    true,
		"Thought: a\nAction: f(1) Observation:":          true,
		"Action: f(what's gout?)\nO":                     true,
		"Action: f()\nObservation:":                      true,
		"Action: f\nAction Input: 1\nO":                  true,
		"```\nThought: a\nAction: f(1)\n`":               true,
		"<think></think>Well.\nAction: f(1)\nO":          true,
		"Well.</think>\nAction: f(1)\nO":                 true,
		"Thought: a\nAction: f(1)":                       false,
		"Thought: a\nAction: f(1)\n":                     false,
		"Thought: a\nAction: f(1)\n</th":                 false,
		"Thought: a\nAction: f(\n1,\n2":                  false,
		"Action: f(\"a)\nObservation: 1":                 false,
		"Action: f\nAction In":                           false,
		"Action: f()\nAction In":                         false,
		"<think>\nAction: f(1)\nObservation: 2\n":        false,
		"Action: f(1)\n<think>hm":                        false,
		"Okay, it goes:\nAction: f(1)\nObservation: 2\n": false,
		"Final Answer: 5\nAction: f(1)\nO":               false,
	} {
		assert.Equal(t, want, syntax.CanStop(partial), "%q", partial)
	}
}

func TestTraceGivesEveryActionAndTheLastAnswer(t *testing.T) {
	lines, answer := syntax.Trace(`<think>Action: no()</think>
Thought: a
Action: search("Action: no()")
Observation: [Retrieved 1] id=1
Question: What is it?
Answer: A drug. Action: it blocks pain.
Action: not a call
Action: f(1
Action: f
Action Input: 2<|im_end|>
Thought: b. Action: f(3) Observation: 3. Action: f(4)
Final Answer: maybe
Final Answer: one
two`)
	assert.Equal(t, []string{
		`Action: search("Action: no()")`, "Action: not a call", "Action: f(1", "Action: f\nAction Input: 2", "Action: f(3)", "Action: f(4)",
	}, lines)
	assert.Equal(t, "one\ntwo", answer)
}

var repeatedUnits = []string{"(", "[", "\"", "“ ", ",#", "*", "a=1,", "Action: f(", "\nAction: f(\" ',", "\nFinal Answer:", "\nQuestion:\nFinal Answer:", "<think>"}

func TestLongRepetitiveTextIsRead(t *testing.T) {
	for _, unit := range repeatedUnits {
		t.Run(unit, func(t *testing.T) {
			text := "Action: f(" + strings.Repeat(unit, 20_000/len(unit)) + ")"
			lines, _ := syntax.Trace(text)
			require.NotEmpty(t, lines)
			assert.Equal(t, lines[0], syntax.Parse(text).Line)
			checkCall(t, text)
		})
	}
}

// BenchmarkRepetitiveText shows the same MB/s at both sizes, as long as reading takes linear time.
func BenchmarkRepetitiveText(b *testing.B) {
	for _, unit := range repeatedUnits {
		for _, size := range []int{50_000, 500_000} {
			text := "Action: f(" + strings.Repeat(unit, size/len(unit)) + ")"
			b.Run(fmt.Sprintf("%q/%d", unit, size), func(b *testing.B) {
				b.SetBytes(int64(len(text)))
				for b.Loop() {
					syntax.Trace(text)
					syntax.ParseAction(syntax.Parse(text).Line)
				}
			})
		}
	}
}
