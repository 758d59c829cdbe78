package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// holdsAttachment reports whether a path names a picture or a PDF, by the file's first bytes.
func holdsAttachment(path string) bool {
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
	a, err := attachment.Prepare(filepath.Base(path), data)
	if err != nil {
		return a, fmt.Errorf("%s cannot be shown to a model: %w: save it again as a PNG, a JPEG or a short PDF", path, err)
	}
	return a, nil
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

// storeAttachments leaves those of --var where the run's worker finds them.
func (f *chainFlags) storeAttachments(ctx context.Context, c *connection) error {
	_, err := attachment.Put(ctx, c.Store, store.RunBlobs(f.id), f.attachments...)
	return err
}

var (
	// rowFile matches a row's value that names a picture or a PDF, or that has a second @ to say that it does
	// not. It includes formats that cannot be shown, so that such a row fails and is not sent as text.
	rowFile = regexp.MustCompile(`(?i)^\s*@(.+\.(?:` + attachment.ExtensionPattern + `|svg))\s*$`)
	// mention matches the start of a path that may as well be a message, as in "@ana see report.pdf".
	mention = regexp.MustCompile(`^[^\s/\\]+\s`)
)

// rowFiles reads the pictures and PDFs that a batch's rows name.
type rowFiles struct {
	// folder holds the file of rows.
	folder string
	warnf  func(format string, args ...any)
	warned bool
}

// attach replaces each value of a row that names a file, and returns those files.
func (r *rowFiles) attach(vars api.Vars) (files []llm.Attachment, _ error) {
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
			a, err := readAttachment(path)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			vars[name] = attachment.Variable(a)
			files = append(files, a)
		case !mention.MatchString(written):
			return nil, fmt.Errorf("%s: there is no file %.200q under the rows' folder or the current one: "+
				"correct the path, or write @@ for a value that starts with @", name, written)
		case !r.warned:
			r.warned = true
			r.warnf("warning: %s: there is no file %.200q, so that value and any like it are sent as text", name, written)
		}
	}
	return files, nil
}

// find looks under the rows' folder and then the current one, and returns "" if neither has the file.
func (r *rowFiles) find(written string) string {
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
