package toolbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/toolbox/signature"
)

// The most characters of a description that the model sees. A service's has to list its paths.
const (
	maxServiceText   = 4000
	maxFunctionText  = 400
	maxParameterText = 200
)

const approvalMark = "  # needs a person's approval: returns a handle"

// Describe writes the granted tools as Python, for a system prompt. The text is the same each time,
// is empty if there are none, and costs next to nothing after the first.
//
// The error is a [*job.InputError] for a name that matches nothing. It is a [*job.DependencyError]
// if an MCP server cannot list its tools, and then the text still has all the others.
func (b *Box) Describe(ctx context.Context, grant Grant) (string, error) {
	var lines []string
	for _, f := range grant.Program.list() {
		lines = append(lines, f.describe(f.approval))
	}
	text, err := b.describeOwn(ctx, grant)
	return strings.TrimSuffix(strings.Join(append(lines, text), "\n"), "\n"), err
}

// describeOwn leaves out the functions of the grant's program.
func (b *Box) describeOwn(ctx context.Context, grant Grant) (string, error) {
	key := fmt.Sprintf("%q %q %t", grant.Tools, grant.Approval, grant.AllFuncs)
	if text, ok := b.described.Load(key); ok {
		return text.(string), nil
	}
	r, err := b.read(grant)
	if err != nil {
		return "", err
	}
	var (
		lines   []string
		missing error
	)
	for _, g := range b.all() {
		functions, err := r.granted(ctx, g)
		if err != nil && !errors.As(err, new(*job.DependencyError)) {
			return "", err
		}
		missing = cmp.Or(missing, err)
		if len(functions) > 0 && g.about != "" {
			lines = append(lines, "# tools."+g.python+" "+g.about)
		}
		for _, f := range functions {
			lines = append(lines, f.describe(r.needsApproval(g, f)))
		}
	}
	text := strings.Join(lines, "\n")
	if missing == nil {
		b.described.Store(key, text)
	}
	return text, missing
}

func (f *function) describe(needsApproval bool) string {
	if needsApproval {
		return "await " + f.signature.Written + approvalMark + f.notes
	}
	return "await " + f.signature.Written + f.notes
}

// writeSignature works out a function's signature, and the notes under it.
func (f *function) writeSignature(called string) {
	root := readShape(f.schema)
	parameters := signature.Parameters(f.schema)
	// Python wants the required parameters first. Their list is also the only order that an MCP tool's schema keeps.
	rank := func(p signature.Parameter) uint { return uint(slices.Index(root.Required, p.Name)) } // -1 comes last.
	slices.SortStableFunc(parameters, func(a, b signature.Parameter) int { return cmp.Compare(rank(a), rank(b)) })

	f.keywords = make([]name, len(parameters))
	var names []*name
	for i, p := range parameters {
		f.keywords[i].own = p.Name
		names = append(names, &f.keywords[i])
	}
	spell(names, keyword)

	var written []string
	f.note("", f.description, maxFunctionText)
	for i, p := range parameters {
		s := root.Properties[p.Name]
		types := root.types(s, maxDepth)
		parameters[i].KeepsNull = slices.Contains(types, "None")
		text := f.keywords[i].python + ": " + strings.Join(types, " | ")
		if !p.Required {
			text += " = " + s.defaultValue()
		}
		written = append(written, text)
		f.note(f.keywords[i].python+": ", s.Description, maxParameterText)
	}
	if root.open() {
		written = append(written, "**kwargs")
	}
	f.signature = signature.Signature{Written: called + "(" + strings.Join(written, ", ") + ")", Parameters: parameters, Schema: f.schema}
}

func (f *function) note(label, text string, limit int) {
	if text := oneLine(text, limit); text != "" {
		f.notes += "\n    " + label + text
	}
}

func oneLine(text string, limit int) string {
	text = strings.Join(strings.Fields(text), " ")
	if utf8.RuneCountInString(text) > limit {
		return fmt.Sprintf("%.*s…", limit, text)
	}
	return text
}
