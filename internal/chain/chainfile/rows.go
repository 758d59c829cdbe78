package chainfile

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/text/records"
	"github.com/dormouse/dormouse/internal/text/yamltext"
	"github.com/dormouse/dormouse/llm"
)

// Row is the input of one row of a batch.
type Row struct {
	staging.RowInput
	// Attachments are the pictures and PDFs that its variables stand for.
	Attachments []llm.Attachment
}

// Rows is an open file of a batch's rows.
type Rows struct {
	file *records.File
	// folder is the file's own, where the pictures and PDFs that rows name are looked for first.
	folder string
	warnf  func(format string, args ...any)
	warned bool
}

// OpenRows opens a JSONL, CSV or .xlsx file. Warnf is told once if a value looks like a file's name and is not.
func OpenRows(path string, options records.Options, warnf func(format string, args ...any)) (*Rows, error) {
	file, err := records.Open(path, options)
	if err != nil {
		return nil, err
	}
	return &Rows{file: file, folder: filepath.Dir(path), warnf: warnf}, nil
}

// Close closes the file.
func (r *Rows) Close() error { return r.file.Close() }

// All yields each row once. A bad row is marked as unreadable, so that it fails alone, and an error
// means that the rest of the file cannot be read.
func (r *Rows) All() iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		for record, err := range r.file.All() {
			if err != nil {
				yield(Row{}, err)
				return
			}
			row, err := r.read(record)
			if err != nil {
				row.Unreadable = err.Error()
			}
			if !yield(row, nil) {
				return
			}
		}
	}
}

func (r *Rows) read(record records.Record) (Row, error) {
	input, err := ParseRow(record)
	if err != nil {
		return Row{}, err
	}
	files, err := r.attach(input.Vars)
	if err != nil {
		return Row{}, fmt.Errorf("%s: %w", record.Place(), err)
	}
	return Row{input, files}, nil
}

// ParseRow returns a row's variables and its id. It reads no file that a value names.
func ParseRow(record records.Record) (staging.RowInput, error) {
	vars, err := RowVars(record)
	if err != nil {
		return staging.RowInput{}, err
	}
	// Variables are text, and a program that joins the output to the input needs a number back as one.
	var own struct{ ID json.RawMessage } // The key may be in any case.
	if json.Unmarshal(record.JSON, &own) != nil || string(own.ID) == "null" || string(own.ID) == `""` {
		own.ID = nil
	}
	return staging.RowInput{Vars: vars, Label: own.ID}, nil
}

// RowVars returns the variables in a row of a batch. A null is empty, as a table's cell would be. The error,
// which may be the record's own, names the row's place.
func RowVars(record records.Record) (api.Vars, error) {
	if record.Err != nil {
		return nil, record.Err
	}
	vars, err := document(record.JSON).vars()
	if err == nil {
		err = yamltext.CheckKeys(record.JSON)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", record.Place(), err)
	}
	var keys map[string]skipped
	_ = json.Unmarshal(record.JSON, &keys) // It was an object just now.
	for key := range keys {
		if _, given := vars[key]; !given {
			vars[key] = ""
		}
	}
	return vars, nil
}

var (
	// rowFile matches a row's value that names a picture or a PDF, or that has a second @ to say that it does
	// not. It includes formats that cannot be shown, so that such a row fails and is not sent as text.
	rowFile = regexp.MustCompile(`(?i)^\s*@(.+\.(?:` + attachment.ExtensionPattern + `|svg))\s*$`)
	// mention matches the start of a path that may as well be a message, as in "@ana see report.pdf".
	mention = regexp.MustCompile(`^[^\s/\\]+\s`)
)

// attach replaces each value of a row that names a file, and returns those files.
func (r *Rows) attach(vars api.Vars) (files []llm.Attachment, _ error) {
	for _, name := range slices.Sorted(maps.Keys(vars)) { // A row must fail in the same words each time, to be known again.
		match := rowFile.FindStringSubmatch(vars[name])
		if match == nil {
			continue
		}
		written := match[1]
		if strings.HasPrefix(written, "@") {
			vars[name] = written
			continue
		}
		switch path := r.find(written); {
		case path != "":
			file, err := readAttachment(path)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			vars[name] = attachment.Variable(file)
			files = append(files, file)
		case !mention.MatchString(written):
			return nil, fmt.Errorf("%s: there is no file %.200q under the rows' folder or the current one: "+
				"correct the path, or write @@ for a value that starts with @", name, written)
		case !r.warned:
			r.warned = true
			r.warnf("%s: there is no file %.200q, so that value and any like it are sent as text", name, written)
		}
	}
	return files, nil
}

// find looks under the rows' folder and then the current one, and returns "" if neither has the file.
func (r *Rows) find(written string) string {
	// The rows may have been written on another system: Windows has its own slash, and macOS its own form of accents.
	slashed := strings.ReplaceAll(written, `\`, "/")
	for _, folder := range []string{r.folder, "."} {
		for _, path := range []string{written, norm.NFC.String(slashed), norm.NFD.String(slashed)} {
			if found := fileUnder(folder, path); found != "" {
				return found
			}
		}
	}
	return ""
}

// fileUnder returns "" unless a path leads to a file within a folder. Rows may come from anybody, and must
// not be able to send the user's other files to a model.
func fileUnder(folder, path string) string {
	folder, err := filepath.Abs(folder)
	if err != nil {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(folder, path)
	}
	path = filepath.Clean(path)
	if inside, err := filepath.Rel(folder, path); err != nil || !filepath.IsLocal(inside) || !isRegularFile(path) {
		return ""
	}
	return path
}
