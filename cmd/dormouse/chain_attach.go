package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/attachment"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// readAttachment returns a file as a model is shown it. It is not ok if the path names no picture or PDF.
func readAttachment(path string) (_ llm.Attachment, ok bool, _ error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // A look into a pipe would use it up.
		return llm.Attachment{}, false, nil //nolint:nilerr // Whoever reads it as text says what is wrong.
	}
	file, err := os.Open(path)
	if err != nil {
		return llm.Attachment{}, false, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, attachment.MaxFileBytes+1))
	if err != nil || attachment.Sniff(data) == "" {
		return llm.Attachment{}, false, err
	}
	a, err := attachment.Prepare(filepath.Base(path), data)
	if err != nil {
		return a, true, fmt.Errorf("%s cannot be shown to a model: %w", path, err)
	}
	return a, true, nil
}

// storeAttachments leaves those of --var where the run's worker finds them.
func (f *chainFlags) storeAttachments(ctx context.Context, c *connection) error {
	_, err := attachment.Put(ctx, c.Store, store.RunBlobs(f.id), f.attachments...)
	return err
}

// rowFile matches a row's value that names a picture or a PDF, or that has a second @ to say that it does not.
var rowFile = regexp.MustCompile(`(?i)^\s*@(.+\.(?:png|jpe?g|gif|webp|bmp|tiff?|pdf))\s*$`)

// attachRowFiles replaces each value of a row that names a file, and returns those files.
func attachRowFiles(vars api.Vars, rowsPath string) (files []llm.Attachment, _ error) {
	for name, value := range vars {
		match := rowFile.FindStringSubmatch(value)
		if match == nil {
			continue
		}
		if strings.HasPrefix(match[1], "@") {
			vars[name] = match[1]
			continue
		}
		a, ok, err := readAttachment(findRowFile(match[1], filepath.Dir(rowsPath)))
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", name, err)
		case ok:
			vars[name], files = attachment.Variable(a), append(files, a)
		case !strings.Contains(match[1], " "): // With spaces it is more likely a message to somebody.
			return nil, fmt.Errorf("%s: there is no picture or PDF %q under the rows' folder or the current one: "+
				"correct the path, or write @@ for a value that starts with @", name, match[1])
		}
	}
	return files, nil
}

// findRowFile looks under the rows' folder and then the current one, and returns "" if neither has the file.
// Rows may come from anybody, and must not be able to send the user's other files to a model.
func findRowFile(path, rowsFolder string) string {
	for _, folder := range []string{rowsFolder, "."} {
		folder, err := filepath.Abs(folder)
		if err != nil {
			continue
		}
		found := filepath.Join(folder, path)
		if filepath.IsAbs(path) {
			found = filepath.Clean(path)
		}
		inside, err := filepath.Rel(folder, found)
		if _, missing := os.Stat(found); err == nil && missing == nil && filepath.IsLocal(inside) {
			return found
		}
	}
	return ""
}
