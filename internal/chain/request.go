package chain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/text/placeholder"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/prompt"
	"github.com/dormouse/dormouse/store"
)

// promptText is a message whose placeholders have yet to be filled.
type promptText struct {
	role   llm.Role
	text   string
	syntax api.Syntax
}

// promptTexts returns a template's system prompt and then its user prompt, either of which may be a chat.
func promptTexts(t *api.Template) (all []promptText) {
	add := func(role llm.Role, snapshot *api.Prompt, id, fallback string) {
		switch {
		case id == "":
			all = append(all, promptText{role: role, text: fallback})
		case snapshot == nil: // The prompt has yet to be looked up, as in Check.
		case len(snapshot.Messages) == 0:
			all = append(all, promptText{role, snapshot.Text, snapshot.Syntax})
		default:
			for _, message := range snapshot.Messages {
				all = append(all, promptText{llm.Role(message.Role), message.Content, snapshot.Syntax})
			}
		}
	}
	add(llm.RoleSystem, t.SystemPromptSnapshot, t.SystemPromptID, t.SystemPromptDefault)
	add(llm.RoleUser, t.UserPromptSnapshot, t.UserPromptID, t.UserPromptDefault)
	return slices.DeleteFunc(all, func(p promptText) bool { return p.text == "" })
}

// placeholders returns what find, such as [placeholder.Required], gives for a template's prompts.
func placeholders(t *api.Template, find func(string, api.Syntax) []string) (names []string) {
	for _, p := range promptTexts(t) {
		names = append(names, find(p.text, p.syntax)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func anyPlaceholders(text string, syntax api.Syntax) []string {
	return append(placeholder.Required(text, syntax), placeholder.Optional(text, syntax)...)
}

// render returns the context of a whole run's task i, and the messages that it starts with.
func (r *Runner) render(g graph, run store.Run, i int) (map[string]string, []llm.Message, error) {
	s, err := newScope(r.Contexts, g, run.Chain.Tasks, i, run.Vars)
	if err != nil {
		return nil, nil, err
	}
	messages, err := firstMessages(run.Chain.Tasks[i], s)
	return s.context, messages, err
}

// firstMessages fills a task's prompts. It puts all that is for the system role into the first message, as
// many models take only one such.
func firstMessages(task api.Task, s scope) ([]llm.Message, error) {
	names := placeholders(task.Template, anyPlaceholders)
	placedValues, _ := s.values(names)
	values := mergeVars(s.vars, placedValues) // Fill needs every name, to read {{First Name}} as an escape.
	files := map[string]llm.Attachment{}
	for name, value := range values {
		if file, ok := attachment.FromVariable(value); ok {
			files[name] = file
			values[name] = file.Label()
		}
	}
	var (
		system   []string
		messages []llm.Message
		// placed holds the files that wait for the next user message, as no other role can have attachments.
		placed []llm.Attachment
	)
	for _, p := range promptTexts(task.Template) {
		text, err := prompt.Fill(p.text, p.syntax, values)
		for _, name := range anyPlaceholders(p.text, p.syntax) {
			if file, ok := files[name]; ok {
				placed = append(placed, file)
				delete(files, name)
			}
		}
		switch {
		case err != nil:
			return nil, invalid(label(task), "%v", err)
		case p.role == llm.RoleSystem:
			system = append(system, text)
		case p.role == llm.RoleUser:
			messages = append(messages, llm.Message{Role: p.role, Content: cmp.Or(text, "(empty)"), Attachments: placed})
			placed = nil
		default:
			messages = append(messages, llm.Message{Role: p.role, Content: cmp.Or(text, "(empty)")})
		}
	}
	if len(placed) > 0 {
		messages = append(messages, llm.Message{Role: llm.RoleUser, Attachments: placed})
	}
	if task.ResultSchema != nil {
		// Even a server that enforces a schema does not show it to the model.
		system = append(system, "Answer with one JSON value, and nothing else, that fits this JSON Schema:\n"+string(task.ResultSchema))
	}
	if section := s.unplaced(names); section != "" {
		system = append(system, section)
	}
	if text := strings.Join(system, "\n\n"); text != "" {
		messages = slices.Insert(messages, 0, llm.Message{Role: llm.RoleSystem, Content: text})
	}
	return messages, nil
}

// replyMessages returns the messages that have come of a task's replies so far. The model gets back only
// the reasoning that it wrote itself.
func replyMessages(replies []store.Reply, model string) (messages []llm.Message) {
	for _, reply := range replies {
		said := llm.Message{Role: llm.RoleAssistant, Content: reply.Content, Reasoning: reply.Reasoning, Extra: reply.Extra}
		var answers []llm.Message
		for _, use := range reply.Calls {
			said.ToolCalls = append(said.ToolCalls, llm.ToolCall(use.ToolCall))
			answers = append(answers, llm.Message{Role: llm.RoleTool, ToolCallID: use.ID, Content: cmp.Or(use.Result, "(no output)"), Attachments: use.Attachments})
		}
		if cmp.Or(reply.Model, model) != model {
			said = said.WithoutReasoning()
		}
		if reply.Rejected != "" {
			said.Content = cmp.Or(said.Content, "(empty)")
			answers = append(answers, llm.Message{Role: llm.RoleUser, Content: "That reply cannot be used: " + reply.Rejected + "\nGive the whole answer again, corrected."})
		}
		messages = append(append(messages, said), answers...)
	}
	return messages
}

// options lays a template's own over those that were registered with its prompts.
func options(t *api.Template) llm.Options {
	merged := t.Options
	for _, registered := range []*api.Prompt{t.UserPromptSnapshot, t.SystemPromptSnapshot} {
		if registered != nil {
			merged = merged.Over(registered.Options)
		}
	}
	return job.Options(merged)
}
