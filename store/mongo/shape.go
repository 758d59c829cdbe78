package mongo

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/api"
)

// This file writes the keys that llm-unified-orchestrator reads. It needs its required strings, even
// if empty, and leaves out what is null.

// shortestCut is the least that texts are cut to. At that length contexts are left out too.
const shortestCut = 240

// A cut is the length in bytes past which a text is cut short.
type cut int

// text also advice bytes that are not UTF-8, which would keep Python from reading the whole collection.
func (c cut) text(s string) string {
	if len(s) <= int(c) {
		return strings.ToValidUTF8(s, "\uFFFD")
	}
	return strings.ToValidUTF8(s[:c], "") + fmt.Sprintf("\n[cut to fit a MongoDB document: dormouse has all %d bytes]", len(s))
}

func (c cut) optional(s string) any {
	if s == "" {
		return nil
	}
	return c.text(s)
}

// fit makes a document with the longest texts that leave it small enough.
func fit(m mark, keys func(cut) bson.D) bson.D {
	for c := cut(documentBytes); ; c = max(c/2, shortestCut) {
		m.Cut = int(c)
		document := append(keys(c), bson.E{Key: markKey, Value: m})
		// Texts are measured before they are copied: many tasks may hold the same long one.
		if size(document) <= documentBytes || c == shortestCut {
			return document
		}
	}
}

// size is no less than the length of v in BSON.
func size(v any) (total int) {
	const overhead = 16
	switch v := v.(type) {
	case string:
		total = len(v)
	case bson.RawValue:
		total = len(v.Value)
	case mark:
		total = len(v.Space) + len(v.Body.Data) + len(v.Summary) + len(v.Error) + 1<<10
	case bson.A:
		for _, item := range v {
			total += size(item)
		}
	case bson.D:
		for _, e := range v {
			total += len(e.Key) + size(e.Value)
		}
	}
	return total + overhead
}

// over lays keys over an earlier document, whose other keys stay. A nil value removes its key.
func over(earlier bson.Raw, keys bson.D) bson.D {
	elements, _ := earlier.Elements() // There may be no earlier document.
	for _, e := range elements {
		key := e.Key()
		ours := key == markKey || key == swapKey || slices.ContainsFunc(keys, func(e bson.E) bool { return e.Key == key })
		if !ours {
			keys = append(keys, bson.E{Key: key, Value: e.Value()})
		}
	}
	return slices.DeleteFunc(keys, func(e bson.E) bool { return e.Value == nil })
}

func (c cut) templateKeys(t api.Template) bson.D {
	return bson.D{
		{Key: "name", Value: t.Name},
		{Key: "description", Value: c.text(t.Description)},
		{Key: "user_prompt_default", Value: c.text(t.UserPromptDefault)},
		{Key: "system_prompt_default", Value: c.text(t.SystemPromptDefault)},
		{Key: "user_prompt_id", Value: c.optional(t.UserPromptID)},
		{Key: "system_prompt_id", Value: c.optional(t.SystemPromptID)},
		{Key: "strategy", Value: c.text(t.Strategy)},
		{Key: "model", Value: c.text(t.Model)},
		{Key: "mcp_tools", Value: c.optional(strings.Join(t.MCPTools, ","))},
	}
}

func (c cut) workflow(id string, chain api.Chain, earlier bson.Raw) bson.D {
	tasks, earlierTasks := bson.A{}, tasksOf(earlier)
	adopted, _ := earlier.Lookup(markKey, "adopted").BooleanOK()
	foreign := adopted || earlier.Lookup(markKey).IsZero()
	for i, task := range chain.Tasks {
		var before bson.Raw
		if i < len(earlierTasks) {
			before = earlierTasks[i]
		}
		if foreign {
			task = asSent(task, before)
		}
		tasks = append(tasks, c.task(task, before))
	}
	return over(earlier, bson.D{
		{Key: "name", Value: id},
		{Key: "description", Value: c.text(chain.Description)},
		{Key: "priority", Value: chain.Priority},
		{Key: "tasks", Value: tasks},
		{Key: "status", Value: c.optional(string(chain.Status))},
		{Key: "latency_ms", Value: latency(chain.LatencyMS)},
	})
}

// asSent gives a task whose result stands the prompts that its document has. They are its author's
// record of what was sent, which [Store.restorePrompts] hides only from us.
func asSent(task api.Task, earlier bson.Raw) api.Task {
	result, _ := earlier.Lookup("result").StringValueOK()
	user, written := earlier.Lookup("template", "user_prompt_default").StringValueOK()
	if written && task.Template != nil && task.Status == api.StatusCompleted && statusOf(earlier) == api.StatusCompleted && result == task.Result {
		template := *task.Template
		template.UserPromptDefault = user
		template.SystemPromptDefault, _ = earlier.Lookup("template", "system_prompt_default").StringValueOK()
		task.Template = &template
	}
	return task
}

func (c cut) task(task api.Task, earlier bson.Raw) bson.D {
	name := task.TemplateName
	if task.Template != nil {
		name = cmp.Or(name, task.Template.Name)
	}
	if was, named := earlier.Lookup("template_name").StringValueOK(); named && was != name {
		earlier = nil // Another task had this place.
	}
	var template any
	if task.Template != nil {
		before, _ := earlier.Lookup("template").DocumentOK()
		template = over(before, c.templateKeys(*task.Template))
	}
	return over(earlier, bson.D{
		{Key: "status", Value: string(cmp.Or(task.Status, api.StatusPending))},
		{Key: "context", Value: c.context(task.Context)},
		{Key: "result", Value: c.optional(task.Result)},
		{Key: "result_module_name", Value: c.text(task.ResultModuleName)},
		{Key: "result_class_name", Value: c.text(task.ResultClassName)},
		{Key: "template_name", Value: name},
		{Key: "template", Value: template},
		{Key: "latency_ms", Value: latency(task.LatencyMS)},
	})
}

func (c cut) context(values map[string]string) bson.D {
	document := bson.D{}
	if c == shortestCut {
		return document
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		// No key can hold a NUL, and drivers take some that start with $ for their own.
		key := strings.ReplaceAll(c.text(name), "\x00", "\uFFFD")
		if rest, ok := strings.CutPrefix(key, "$"); ok {
			key = "＄" + rest
		}
		document = append(document, bson.E{Key: key, Value: c.text(values[name])})
	}
	return document
}

func latency(ms float64) any {
	if ms == 0 {
		return nil
	}
	return ms
}
