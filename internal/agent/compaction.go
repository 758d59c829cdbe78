package agent

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/tokens"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// This file says what a compaction keeps and what it replaces. summary.go has the model write one.

const summaryLead = "[Earlier steps were summarised to save room. Your variables and files are as they were, " +
	"and `await runtime.search(\"words\")` finds what was said or printed in full.]\n"

// carried is what a compaction holds so that a reader needs no event before its tail.
type carried struct {
	Briefing  store.Briefing `json:"briefing,omitzero"`
	Notices   []string       `json:"notices,omitempty"`
	Given     []givenFiles   `json:"given,omitempty"`
	Last      sentCell       `json:"last,omitzero"`
	Forgotten int64          `json:"forgotten,omitempty"`
}

func (t *transcript) applyCompaction(c store.Compaction) {
	messages, marks := t.messages, t.marks
	t.messages, t.marks, t.weight, t.digest = nil, nil, 0, [len(t.digest)]byte{}
	for _, text := range slices.Concat(c.Task, []string{summaryLead + c.Summary}) {
		t.add(llm.Message{Role: llm.RoleUser, Content: text}, mark{})
	}
	for i, m := range marks {
		if m.seq > c.Through {
			t.add(messages[i], m)
		}
	}
	t.compacted, t.answered, t.counted, t.failures = c, "", 0, nil

	var rest carried
	_ = json.Unmarshal(c.Carried, &rest) // We wrote it.
	t.briefing, t.notices, t.given, t.last = rest.Briefing, rest.Notices, rest.Given, rest.Last
	if !slices.ContainsFunc(t.recent, func(cell execution) bool { return cell.seq == rest.Forgotten }) { // This reader began after that cell.
		t.forgotten = max(t.forgotten, rest.Forgotten)
	}
}

// lead counts the messages that stand for the latest compaction.
func (t *transcript) lead() int {
	if t.compacted.Through == 0 {
		return 0
	}
	return len(t.compacted.Task) + 1
}

// size is the tokens of the next request, as well as they can be told. The estimate errs on the high
// side, so only some of it counts where the provider's own figure is known to be lower.
func (t *transcript) size(system llm.Request, shown func(llm.Attachment) bool) int {
	sent, _ := llm.Request{Messages: attachment.Recent(t.messages)}.Withhold(shown)
	estimate := (tokens.Prompt(system) + t.weight - tokens.Attachments(t.messages) + tokens.Attachments(sent.Messages)) * 3 / 4
	if t.counted == 0 {
		return estimate
	}
	return max(estimate, t.counted+t.uncounted)
}

// cut returns how many messages a compaction is to replace, so that about keep tokens stay, or 0 if it
// would gain nothing. It never parts a call from its result, and keeps what the model has yet to answer.
func (t *transcript) cut(keep int) int {
	least := max(t.lead(), 1) + 1 // Fewer hold nothing but what a compaction keeps.
	cut := len(t.messages)
	for cut > 0 && t.messages[cut-1].Role == llm.RoleUser {
		cut--
	}
	for i, kept := len(t.messages)-1, 0; i >= least; i-- {
		if kept += t.marks[i].tokens; kept > keep {
			break
		}
		if t.messages[i].Role != llm.RoleTool {
			cut = min(cut, i)
		}
	}
	if cut < least {
		return 0
	}
	return cut
}

// cutUnanswered is cut for when that gains nothing, and the request is still too long: first all but
// the last message, and then that too. Only a prompt is refused sooner than summarised unread.
func (t *transcript) cutUnanswered() int {
	last := len(t.messages) - 1
	switch {
	case last > t.lead() && t.messages[last].Role == llm.RoleUser:
		return last
	case last >= t.lead() && !t.marks[last].prompt:
		return last + 1
	}
	return 0
}

// compaction replaces the first n messages, for a model with this window.
func (t *transcript) compaction(n int, summary string, window int) store.Compaction {
	c := store.Compaction{Through: t.head, Summary: job.Clip(summary, window/2), Task: t.task(n)}
	if n < len(t.marks) {
		c.Through = t.marks[n].seq - 1
	}
	for i, text := range c.Task { // A token is about four bytes, so these take a quarter of the window at most.
		c.Task[i] = job.Clip(text, window/len(c.Task))
	}
	rest := carried{Briefing: t.briefing, Notices: t.notices, Given: t.given, Last: t.last, Forgotten: t.forgotten}
	for _, cell := range t.recent {
		if cell.seq <= c.Through {
			rest.Forgotten = max(rest.Forgotten, cell.seq)
		}
	}
	c.Carried = encode(rest)
	return c
}

// task returns the session's first message, and its latest prompt if that is among the first n too.
func (t *transcript) task(n int) []string {
	task := slices.Clone(t.compacted.Task)
	if len(task) == 0 {
		task = []string{t.messages[0].Content}
	}
	for i := len(t.marks) - 1; i > 0; i-- {
		if !t.marks[i].prompt {
			continue
		}
		if i >= n {
			return task[:1]
		}
		return []string{task[0], t.messages[i].Content}
	}
	return task
}

// retell writes messages out as one text of at most limit tokens. The longest give up their middles first.
func retell(messages []llm.Message, limit int) string {
	const shortest = 200
	for each := MaxMessageBytes; ; each /= 2 {
		var text strings.Builder
		for _, m := range messages {
			parts := []string{m.Content}
			for _, shown := range m.Attachments {
				parts = append(parts, shown.Label())
			}
			for _, call := range m.ToolCalls {
				code, _ := Code(call)
				parts = append(parts, "```python\n"+cmp.Or(code, call.Arguments)+"\n```")
			}
			fmt.Fprintf(&text, "<%s>\n%s\n</%[1]s>\n", m.Role, job.Clip(paragraphs(parts...), each))
		}
		size := tokens.Message(llm.Message{Content: text.String()})
		if size <= limit {
			return text.String()
		}
		if each <= shortest {
			return job.Clip(text.String(), int(int64(text.Len())*int64(limit)/int64(size)))
		}
	}
}
