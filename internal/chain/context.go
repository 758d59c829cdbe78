package chain

import (
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/dormouse/dormouse/api"
)

const (
	previousTask   = "PreviousTask"
	previousResult = previousTask + resultSuffix
	resultSuffix   = "_Result"
)

// Previous is the [ContextBuilder] that tells a task of the one before it. Of several needs, that
// is the last, and the results of the others go under their own names.
type Previous struct{}

// BuildContext implements [ContextBuilder].
func (Previous) BuildContext(needs, _ []api.Task) map[string]string {
	if len(needs) == 0 {
		return nil
	}
	last := needs[len(needs)-1]
	context := map[string]string{previousTask: last.TemplateName + "_", previousResult: last.Result}
	if last.Template != nil {
		context[previousTask] += last.Template.Description
	}
	for _, need := range needs[:len(needs)-1] {
		context[need.Name()+resultSuffix] = need.Result
	}
	return context
}

// scope is all that a task's placeholders can name.
type scope struct {
	context map[string]string
	// results holds NAME_Result for every earlier task.
	results map[string]string
	// previous is the key in results that means the same as PreviousTask_Result.
	previous string
	vars     api.Vars
}

func newScope(builder ContextBuilder, g graph, tasks []api.Task, i int, vars api.Vars) (scope, error) {
	s := scope{context: map[string]string{}, results: map[string]string{}, vars: vars}
	needs, earlier := pick(tasks, g.needs[i]), pick(tasks, g.earlier(i))
	for _, task := range earlier {
		s.results[task.Name()+resultSuffix] = task.Result
	}
	if len(needs) > 0 {
		s.previous = needs[len(needs)-1].Name() + resultSuffix
	}
	err := recovering("the context builder", func() error {
		maps.Copy(s.context, builder.BuildContext(needs, earlier))
		return nil
	})
	if err != nil {
		return scope{}, invalid(label(tasks[i]), "%v", err)
	}
	return s, nil
}

func pick(tasks []api.Task, positions []int) []api.Task {
	picked := make([]api.Task, len(positions))
	for place, i := range positions {
		picked[place] = tasks[i]
	}
	return picked
}

// values returns what stands for each name, and the names for which nothing does.
func (s scope) values(names []string) (values map[string]string, missing []string) {
	values = make(map[string]string, len(names))
	for _, name := range names {
		if value, ok := s.context[name]; ok {
			values[name] = value
		} else if value, ok := s.results[name]; ok {
			values[name] = value
		} else if value, ok := variable(s.vars, name); ok {
			values[name] = value
		} else {
			missing = append(missing, name)
		}
	}
	return values, missing
}

// variable lets a column headed "First Name" fill {first_name}, if nothing is called exactly that.
func variable(vars api.Vars, name string) (string, bool) {
	if value, ok := vars[name]; ok {
		return value, true
	}
	folded := foldName(name)
	for _, key := range slices.Sorted(maps.Keys(vars)) {
		if foldName(key) == folded {
			return vars[key], true
		}
	}
	return "", false
}

// foldName makes one name of First Name, first-name and FIRST_NAME, however their accents are encoded.
func foldName(name string) string {
	words := strings.Fields(strings.ReplaceAll(norm.NFC.String(name), "-", " "))
	return strings.ToLower(strings.ToUpper(strings.Join(words, "_")))
}

// unplaced writes the part of the context that none of the placeholders shows, or "" if they show all.
func (s scope) unplaced(placeholders []string) string {
	shown := func(key string) bool { return slices.Contains(placeholders, key) }
	previousShown := shown(previousResult) || shown(s.previous)
	var section strings.Builder
	for _, key := range slices.Sorted(maps.Keys(s.context)) {
		if !shown(key) && (!previousShown || key != previousTask && key != previousResult) {
			section.WriteString("\n" + key + ": " + s.context[key])
		}
	}
	if section.Len() == 0 {
		return ""
	}
	return "## Context\nEarlier tasks gave the following. Use it in your answer.\n" + section.String()
}
