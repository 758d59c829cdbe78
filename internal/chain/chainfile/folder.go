package chainfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/staging"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/llm"
)

// Folder is a folder whose files are a batch's rows. Each row has the variables "name", which is the file's path
// in the folder, and "text", which is its text, or the picture or PDF that it is.
type Folder struct {
	Path     string
	Encoding textfile.Encoding
	// Own are the command's own files and folders, such as its output. They are no rows, wherever they lie.
	Own []fs.FileInfo
}

// All yields a row for each file in the folder and below it, in order of name, but for the hidden ones. A bad file
// is marked as unreadable, so that it fails alone.
func (f Folder) All() iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		root, err := filepath.Abs(f.Path)
		if err == nil {
			root, err = filepath.EvalSymlinks(root)
		}
		if err != nil {
			yield(Row{}, err)
			return
		}
		empty := true
		err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if path == root {
				return err
			}
			name, _ := filepath.Rel(root, path) // Both are absolute.
			leftOut := textfile.Hidden(entry.Name()) || f.isOwn(path)
			switch {
			case leftOut && entry.IsDir():
				return fs.SkipDir
			case leftOut, entry.IsDir() && err == nil:
				return nil
			case err == nil:
				err = f.checkFile(root, name)
			}
			if errors.Is(err, errLinkedFolder) {
				return nil
			}
			empty = false
			if !yield(f.row(name, err), nil) {
				return fs.SkipAll
			}
			return nil
		})
		if err == nil && empty {
			err = fmt.Errorf("%s has no files, or only hidden ones: name a folder of texts, pictures or PDFs", f.Path)
		}
		if err != nil {
			yield(Row{}, err)
		}
	}
}

func (f Folder) isOwn(path string) bool {
	info, err := os.Stat(path)
	return err == nil && slices.ContainsFunc(f.Own, func(own fs.FileInfo) bool { return os.SameFile(own, info) })
}

// errLinkedFolder is for a link to a folder whose files are rows under their own names.
var errLinkedFolder = errors.New("it is a link to a folder")

// checkFile refuses what is no file of the folder. A folder may come from anybody, and its links must not be able to send
// the user's other files to a model.
func (f Folder) checkFile(root, name string) error {
	given := filepath.Join(f.Path, name)
	target, err := filepath.EvalSymlinks(filepath.Join(root, name))
	if err != nil {
		return fmt.Errorf("%s cannot be reached: %w: mend it, or remove it", given, err)
	}
	if inside, err := filepath.Rel(root, target); err != nil || !filepath.IsLocal(inside) {
		return fmt.Errorf("%s is a link that leads out of the folder: put a copy in its place", given)
	}
	switch info, err := os.Stat(target); {
	case err != nil:
		return err
	case info.IsDir():
		return errLinkedFolder
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is a pipe, a socket or a device: save what it gives as a file", given)
	}
	return nil
}

// row reads a file, unless there is a reason not to.
func (f Folder) row(name string, refusal error) Row {
	path := filepath.Join(f.Path, name)
	name = filepath.ToSlash(name)
	if !utf8.ValidString(name) { // JSON would give two such names the same spelling.
		name = strings.Trim(strconv.Quote(name), `"`)
	}
	label, _ := json.Marshal(name) // Any string can be marshalled.
	row := Row{RowInput: staging.RowInput{Key: name, Label: label}}
	if refusal != nil {
		row.Unreadable = refusal.Error()
		return row
	}
	text, files, err := f.read(path)
	if err != nil {
		row.Unreadable = err.Error()
		return row
	}
	row.Vars = api.Vars{"name": name, "text": text}
	row.Attachments = files
	return row
}

func (f Folder) read(path string) (string, []llm.Attachment, error) {
	if isAttachment(path) || attachment.Expected(path) {
		file, err := readAttachment(path)
		return attachment.Variable(file), []llm.Attachment{file}, err
	}
	if path == "-" { // It is a file's name here, and not standard input's.
		path = "./-"
	}
	switch text, err := ReadVar(path, f.Encoding); {
	case errors.Is(err, textfile.ErrTooLong):
		return "", nil, fmt.Errorf("%w: split it into several files", err)
	case err == nil && strings.TrimSpace(text) == "":
		return "", nil, fmt.Errorf("%s is empty: fill it, or remove it", path)
	default:
		return text, nil, err
	}
}
