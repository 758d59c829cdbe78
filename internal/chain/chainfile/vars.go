package chainfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/text/yamltext"
	"github.com/dormouse/dormouse/llm"
)

// Variables says where a run's variables come from.
type Variables struct {
	// Files each hold one object of variables. A later one beats an earlier one.
	Files []string
	// Assignments beat the files. Each is NAME=VALUE or NAME=@FILE, and "@@" starts a value with a plain "@".
	Assignments []string
}

// Inputs returns the paths that [Variables.Read] would read.
func (v Variables) Inputs() []string {
	paths := slices.Clone(v.Files)
	for _, assignment := range v.Assignments {
		_, value, _ := strings.Cut(assignment, "=")
		if path, ok := namedFile(value); ok {
			paths = append(paths, path)
		}
	}
	return paths
}

// Read returns the valid variables, and the pictures and PDFs that some of them stand for.
func (v Variables) Read(encoding textfile.Encoding) (vars api.Vars, attachments []llm.Attachment, _ error) {
	vars = api.Vars{}
	for _, path := range v.Files {
		more, err := ReadVars(path, encoding)
		if err != nil {
			return nil, nil, fmt.Errorf("--vars: %w", err)
		}
		maps.Copy(vars, more)
	}
	for _, assignment := range v.Assignments {
		name, written, ok := strings.Cut(assignment, "=")
		name = strings.TrimSpace(name)
		if !ok || name == "" {
			return nil, nil, fmt.Errorf("--var: got %.60q, want NAME=VALUE or NAME=@FILE", assignment)
		}
		value, attached, err := readAssigned(written, encoding)
		if err != nil {
			return nil, nil, fmt.Errorf("--var %s: %w", name, err)
		}
		vars[name] = value
		attachments = append(attachments, attached...)
	}
	return vars, attachments, vars.Validate()
}

// readAssigned returns the value that the right side of an assignment stands for, with its file if that is
// a picture or a PDF.
func readAssigned(written string, encoding textfile.Encoding) (string, []llm.Attachment, error) {
	path, isFile := namedFile(written)
	if !isFile {
		text, err := encoding.Argument(strings.TrimPrefix(written, "@"))
		return text, nil, err
	}
	if isAttachment(path) {
		file, err := readAttachment(path)
		return attachment.Variable(file), []llm.Attachment{file}, err
	}
	text, err := ReadVar(path, encoding)
	if err != nil && !errors.As(err, new(*textfile.EncodingError)) {
		err = fmt.Errorf("%w: name a text file, a picture or a PDF, or write @@ for a value that starts with @", err)
	}
	return text, nil, err
}

// namedFile reads a value of the form @FILE.
func namedFile(value string) (path string, ok bool) {
	path, ok = strings.CutPrefix(value, "@")
	return path, ok && !strings.HasPrefix(path, "@")
}

// ReadVar returns the text of a file of up to [limits.MaxVarsBytes], without the blank space at its end.
func ReadVar(path string, encoding textfile.Encoding) (string, error) {
	text, err := encoding.Read(path, limits.MaxVarsBytes)
	return string(bytes.TrimRight(text, " \t\n")), err
}

// ReadVars returns the variables in a file that holds one object.
func ReadVars(path string, encoding textfile.Encoding) (api.Vars, error) {
	return read(path, encoding, yamltext.All(yamltext.AsWritten), func(documents []document) (api.Vars, error) {
		if len(documents) > 1 {
			return nil, fmt.Errorf("it holds %d documents: keep one set of variables in it, or run each as a row with --each", len(documents))
		}
		return documents[0].vars()
	})
}

func (d document) vars() (vars api.Vars, err error) {
	if err := vars.UnmarshalJSON(d); err != nil {
		return nil, err
	}
	return vars, vars.Validate()
}

// isAttachment reports whether a path names a picture or a PDF, by the file's first bytes.
func isAttachment(path string) bool {
	const enough = 512
	if !isRegularFile(path) { // A look into a pipe would use it up.
		return false
	}
	head, err := readStart(path, enough)
	return err == nil && attachment.Sniff(head) != ""
}

// readAttachment returns a file as a model is shown it.
func readAttachment(path string) (llm.Attachment, error) {
	data, err := readStart(path, attachment.MaxFileBytes+1)
	if err != nil {
		return llm.Attachment{}, err
	}
	file, err := attachment.Prepare(filepath.Base(path), data)
	if err != nil {
		return file, fmt.Errorf("%s cannot be shown to a model: %w: save it again as a PNG, a JPEG or a short PDF", path, err)
	}
	return file, nil
}

func isRegularFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func readStart(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
