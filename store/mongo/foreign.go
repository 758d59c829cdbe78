package mongo

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// This file reads what llm-unified-orchestrator, or a person, has written.

// The keys that are read. Those that the package lacks come last. All others are only kept.
var (
	chainKeys    = []string{"name", "description", "priority", "status", "latency_ms", "tasks"}
	taskKeys     = []string{"status", "context", "result", "result_module_name", "result_class_name", "template_name", "template", "latency_ms", "id", "priority", "needs", "result_schema", "max_attempts"}
	templateKeys = []string{"name", "description", "user_prompt_default", "system_prompt_default", "user_prompt_id", "system_prompt_id", "strategy", "model", "mcp_tools", "priority", "options"}
)

var statuses = []api.Status{api.StatusPending, api.StatusRunning, api.StatusCompleted, api.StatusFailed, api.StatusCancelled}

// statusOf reads a document's status, in any letter case. It is "" if there is none that is valid.
func statusOf(document bson.Raw) api.Status {
	written, _ := document.Lookup("status").StringValueOK()
	if status := api.Status(strings.ToLower(written)); slices.Contains(statuses, status) {
		return status
	}
	return ""
}

func priorityOf(document bson.Raw) (int, bool) {
	priority, ok := document.Lookup("priority").AsInt64OK()
	return int(priority), ok
}

// known returns a document with only the given keys. What is not a document it leaves for the JSON
// reader to refuse.
func known(v any, keys []string) any {
	document, ok := v.(bson.D)
	if !ok {
		return v
	}
	kept := bson.D{}
	for _, e := range document {
		if !slices.Contains(keys, e.Key) {
			continue
		}
		if e.Key == "template" {
			e.Value = known(e.Value, templateKeys)
		} else if tasks, ok := e.Value.(bson.A); ok && e.Key == "tasks" {
			for i := range tasks {
				tasks[i] = known(tasks[i], taskKeys)
			}
		}
		kept = append(kept, e)
	}
	return kept
}

// readKeys reads some of a document's keys as the same in a file would be read.
func readKeys(raw bson.Raw, keys []string, target any) error {
	var document bson.D
	if err := bson.Unmarshal(raw, &document); err != nil {
		return err
	}
	data, err := bson.MarshalExtJSON(known(document, keys), false, false)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, target)
}

func varsOf(document bson.Raw) (api.Vars, error) {
	var found struct{ Vars api.Vars }
	if err := readKeys(document, []string{"vars"}, &found); err != nil {
		return nil, fmt.Errorf("vars: %w", err)
	}
	return found.Vars, nil
}

func varsHash(document bson.Raw) string {
	if vars := document.Lookup("vars"); !vars.IsZero() {
		return store.BlobHash(vars.Value)
	}
	return ""
}

func unreadable(collection string, err error) string {
	return fmt.Sprintf("its document in %s cannot be read: %v: correct it there", collection, err)
}

// foreignRun reads a workflow that has no mark. Only the server can make it fail.
func (s *Store) foreignRun(ctx context.Context, id string, document bson.Raw) (store.Run, error) {
	run := store.Run{RunKey: store.RunKey{ID: id}, CreatedAt: time.Unix(0, 0).UTC()}
	if made, ok := document.Lookup("_id").ObjectIDOK(); ok {
		run.CreatedAt = made.Timestamp().UTC()
	}
	run.UpdatedAt = run.CreatedAt

	err := readKeys(document, chainKeys, &run.Chain)
	if err == nil {
		run.Vars, err = varsOf(document)
	}
	if err != nil {
		run.Chain, run.Unreadable = api.Chain{Name: id}, unreadable(s.runs.Name(), err)
		run.Chain.Priority, _ = priorityOf(document)
	}
	run.Chain.ID, run.Chain.Status = id, cmp.Or(run.Chain.Status, statusOf(document))
	if written := document.Lookup("status"); written.IsZero() || written.Type == bson.TypeNull {
		run.Chain.Status = api.StatusPending
	}
	run.Chain.Status = cmp.Or(run.Chain.Status, api.StatusFailed)
	for i := range run.Chain.Tasks {
		run.Chain.Tasks[i].Status = cmp.Or(run.Chain.Tasks[i].Status, api.StatusPending)
	}
	return run, s.restorePrompts(ctx, run.Chain.Tasks)
}

// restorePrompts undoes what the package's executor does to a task that it runs: it writes the
// rendered prompts over those of the embedded template, which tasks of one template may share. A
// template that no task has used is left as it is, since it may differ from the stored one on purpose.
// A task that has completed needs its own too, since the workflow may be run again with other variables.
func (s *Store) restorePrompts(ctx context.Context, tasks []api.Task) error {
	used := map[string]bool{}
	for _, task := range tasks {
		if task.Status == api.StatusCompleted || task.Result != "" || task.LatencyMS > 0 || len(task.Context) > 0 {
			used[task.TemplateName] = true
		}
	}
	for _, task := range tasks {
		if task.Template == nil || !used[task.TemplateName] {
			continue
		}
		clean, err := s.template(ctx, task.TemplateName)
		if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDamaged) {
			continue
		} else if err != nil {
			return err
		}
		task.Template.SystemPromptDefault, task.Template.UserPromptDefault = clean.SystemPromptDefault, clean.UserPromptDefault
	}
	return nil
}

// takeEdits brings a run of ours up to date with what has been changed in its document by hand: its
// status, its priority, its tasks' statuses and its vars.
func takeEdits(run *store.Run, r record) {
	if status := statusOf(r.raw); status != "" && status != run.Chain.Status {
		run.Chain.Status, run.Chain.Error = status, ""
	}
	if priority, ok := priorityOf(r.raw); ok {
		run.Chain.Priority = priority
	}
	if tasks := tasksOf(r.raw); len(tasks) == len(run.Chain.Tasks) {
		for i, written := range tasks {
			if task := &run.Chain.Tasks[i]; statusOf(written) == api.StatusPending && task.Status == api.StatusCompleted {
				task.Status, task.Result = api.StatusPending, ""
			}
		}
	}
	if varsHash(r.raw) != r.mark.Vars {
		vars, _ := varsOf(r.raw) // With none that can be read, the run says which it lacks.
		for name, text := range vars {
			if run.Vars == nil {
				run.Vars = api.Vars{}
			}
			run.Vars[name] = text
		}
	}
}

// tasksOf has nil for a task that is not a document.
func tasksOf(document bson.Raw) (tasks []bson.Raw) {
	list, _ := document.Lookup("tasks").ArrayOK()
	items, _ := list.Values()
	for _, item := range items {
		task, _ := item.DocumentOK()
		tasks = append(tasks, task)
	}
	return tasks
}
