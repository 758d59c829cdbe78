package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/chainfile"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/llm"
)

// chainFlags are those of chain run. The other chain commands each take some of them.
type chainFlags struct {
	id          string
	assignments []string
	varFiles    []string
	fresh       bool
	each, sheet string
	concurrency int
	out         outFile
	detach      bool
	local       localFlags
	// attachments are the pictures and PDFs of --var, once it has been read.
	attachments []llm.Attachment
}

func (f *chainFlags) bindInput(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.id, "id", "", "the run's id; the same one again keeps what has completed (default: a new one)")
	cmd.Flags().BoolVar(&f.fresh, "fresh", false, "keep nothing that has completed")
	f.bindVars(cmd)
}

// bindVars declares what a run may be given both when it starts and when it goes on.
func (f *chainFlags) bindVars(cmd *cobra.Command) {
	f.local.bind(cmd)
	cmd.Flags().StringArrayVar(&f.assignments, "var", nil, "a variable, as `NAME=VALUE`, NAME=@FILE for a text, picture or PDF, or NAME=@- for standard input; repeatable")
	cmd.Flags().StringArrayVar(&f.varFiles, "vars", nil, "a YAML or JSON `file` of variables, which --var beats; repeatable")
}

func (f *chainFlags) bindFollowing(cmd *cobra.Command) {
	cmd.Flags().IntVar(&f.concurrency, "concurrency", 0, fmt.Sprintf("how many rows of a batch run at once, up to %d (default %d)", limits.MaxConcurrency, defaults.Concurrency))
	cmd.Flags().BoolVarP(&f.detach, "detach", "d", false, "print the run's id and return; the run goes on")
	f.out.bind(cmd)
}

// check refuses what is wrong with the flags alone.
func (f *chainFlags) check(cmd *cobra.Command) error {
	if f.out.is(os.Stdout) { // Behind it may be a file that the shell has opened, which must not be replaced.
		f.out = "-"
	}
	given := cmd.Flags().Changed
	switch {
	case given("concurrency") && (f.concurrency < 1 || f.concurrency > limits.MaxConcurrency):
		return usagef("--concurrency: got %d, want 1 to %d", f.concurrency, limits.MaxConcurrency)
	case given("each") && f.each == "":
		return usagef("--each is empty: name a JSONL, CSV or .xlsx file")
	case f.each == "" && f.sheet != "":
		return usagef("--sheet is for the workbook of a batch: drop it, or give --each")
	case given("out") && f.out == "":
		return usagef("--out is empty: name a file")
	case given("out") && f.detach:
		return usagef("--out needs the run's end, and --detach does not wait for it: drop one, and write the file later with `dormouse chain show ID --out FILE`")
	case given("id"):
		return limits.CheckID(f.id)
	}
	return nil
}

// nameRun gives the run an id, if the user did not, that says what it runs and needs no quotes.
func (f *chainFlags) nameRun(chain api.Chain) {
	words := strings.FieldsFunc(strings.ToLower(chain.Name), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '_'
	})
	f.id = cmp.Or(f.id, fmt.Sprintf("%.32s-%s", cmp.Or(strings.Join(words, "-"), "chain"), strings.ToLower(rand.Text()[:6])))
}

// readVars returns the variables of --vars and --var. It checks all the command's inputs, the chain's
// source among them, against each other and against --out.
func (f *chainFlags) readVars(source string, encoding textfile.Encoding) (api.Vars, error) {
	inputs := append([]string{source, f.each}, f.varFiles...)
	for _, assignment := range f.assignments {
		_, value, _ := strings.Cut(assignment, "=")
		if path, ok := namedFile(value); ok {
			inputs = append(inputs, path)
		}
	}
	if first := slices.Index(inputs, "-"); first >= 0 && slices.Contains(inputs[first+1:], "-") {
		return nil, usagef("standard input can be read only once: put one of the inputs in a file")
	}
	if err := f.out.check(inputs...); err != nil {
		return nil, err
	}

	vars := api.Vars{}
	for _, path := range f.varFiles {
		more, err := chainfile.ReadVars(path, encoding)
		if err != nil {
			return nil, usagef("--vars: %w", err)
		}
		maps.Copy(vars, more)
	}
	for _, assignment := range f.assignments {
		name, value, ok := strings.Cut(assignment, "=")
		if name = strings.TrimSpace(name); !ok || name == "" {
			return nil, usagef("--var: got %.60q, want NAME=VALUE or NAME=@FILE", assignment)
		}
		var err error
		if vars[name], err = f.readVar(value, encoding); err != nil {
			return nil, usagef("--var %s: %w", name, err)
		}
	}
	if err := vars.Validate(); err != nil {
		return nil, usageError{err}
	}
	return vars, nil
}

// readVar returns what the value of a --var stands for.
func (f *chainFlags) readVar(value string, encoding textfile.Encoding) (string, error) {
	path, isFile := namedFile(value)
	if !isFile {
		return encoding.Argument(strings.TrimPrefix(value, "@"))
	}
	if !holdsAttachment(path) {
		text, err := chainfile.ReadVar(path, encoding)
		if err != nil && !errors.As(err, new(*textfile.EncodingError)) {
			err = fmt.Errorf("%w: name a text file, a picture or a PDF, or write @@ for a value that starts with @", err)
		}
		return text, err
	}
	a, err := readAttachment(path)
	if err != nil {
		return "", err
	}
	f.attachments = append(f.attachments, a)
	return attachment.Variable(a), nil
}

// namedFile reads a value of the form @FILE.
func namedFile(value string) (path string, ok bool) {
	path, ok = strings.CutPrefix(value, "@")
	return path, ok && !strings.HasPrefix(path, "@")
}
