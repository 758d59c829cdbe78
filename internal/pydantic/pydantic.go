// Package pydantic gets the JSON Schema of a Pydantic class from the Python that has it. Importing
// a module runs its code, so a caller asks [Allowed] first about any name that is not its own user's.
package pydantic

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dormouse/dormouse/internal/textfile"
)

const (
	timeLimit      = 60 * time.Second
	maxAnswerBytes = 4 << 20
)

//go:embed schema_of.py
var script string

const identifier = `[\pL\p{Nl}_][\pL\p{Nl}\p{Mn}\p{Mc}\p{Nd}\p{Pc}]*`

var dotted = regexp.MustCompile(`^` + identifier + `(\.` + identifier + `)*$`)

// Class names a Pydantic model. Name has dots if the class is nested in another.
type Class struct{ Module, Name string }

// Allowed reports whether module is one of modules, or a submodule of one.
func Allowed(modules []string, module string) bool {
	return dotted.MatchString(module) && slices.ContainsFunc(modules, func(entry string) bool {
		return module == entry || strings.HasPrefix(module, entry+".")
	})
}

// Schema imports class in the interpreter python, with the folders of path first on sys.path, and
// returns its JSON Schema, with the fields in their order. The class must be defined in the same
// top-level package as its module. Python gets 60 seconds, and the schema may have 4 MiB.
func Schema(ctx context.Context, python string, path []string, class Class) (json.RawMessage, error) {
	if err := class.check(); err != nil {
		return nil, err
	}
	schema, err := run(ctx, python, append([]string{class.Module, class.Name}, path...))
	if err != nil {
		return nil, fmt.Errorf("result class %s.%s: %w", class.Module, class.Name, err)
	}
	return schema, nil
}

func (c Class) check() error {
	switch {
	case !dotted.MatchString(c.Module):
		return fmt.Errorf("result_module_name %.80q is not a module's name: write it as for import, such as app.models", c.Module)
	case !dotted.MatchString(c.Name):
		return fmt.Errorf("result_class_name %.80q is not a class's name: give one such as Summary", c.Name)
	case slices.Contains(strings.Split(c.Module, "."), "__main__"):
		return fmt.Errorf("%s is a program, which cannot be imported: move %s to a module, and name that in result_module_name", c.Module, c.Name)
	}
	return nil
}

// run has the script answer in a file, so that nothing a module prints can be taken for the answer.
func run(ctx context.Context, python string, args []string) (json.RawMessage, error) {
	dir, err := os.MkdirTemp("", "dormouse-schema")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	answerPath := filepath.Join(dir, "answer.json")

	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit,
		fmt.Errorf("importing it took more than %.0f seconds: move the class to a lighter module", timeLimit.Seconds()))
	defer cancel()
	cmd := exec.CommandContext(ctx, python, append([]string{"-B", "-c", script, answerPath}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Start(); err != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("%w: install Python, or give result_schema in place of the class", err)
	}
	_ = cmd.Wait() // The answer, or its absence, says how it went.
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}

	data, err := textfile.Read(answerPath, maxAnswerBytes)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%s ended with no answer (%s): check that `import %s` works in it", python, cmd.ProcessState, args[0])
	}
	var answer struct {
		Schema json.RawMessage
		Error  string
	}
	if err == nil {
		err = json.Unmarshal(data, &answer)
	}
	if err != nil {
		return nil, fmt.Errorf("reading its schema: %w", err)
	}
	if answer.Error != "" {
		return nil, errors.New(answer.Error)
	}
	return answer.Schema, nil
}
