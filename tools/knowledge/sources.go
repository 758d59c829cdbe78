package knowledge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/text/textfile"
)

// Skip is something in a folder that was left out.
type Skip struct {
	Path string `json:"path"`
	// Reason is "hidden", "binary", "empty", "unreadable" or "without answers".
	Reason string `json:"reason"`
}

const (
	reasonHidden     = "hidden"
	reasonBinary     = "binary"
	reasonEmpty      = "empty"
	reasonUnreadable = "unreadable"
	reasonNoAnswers  = "without answers"
)

// unfitError is why a file has no records at all. In a folder it is skipped, and by name refused.
type unfitError struct {
	reason string
	error
}

func (e unfitError) Unwrap() error { return e.error }

// source is a file to read.
type source struct {
	// given is the path as the user knows it, and path is absolute and has no links.
	given, path string
	// name is the path within the folder that was given, or else the file's own name.
	name     string
	digest   string
	info     fs.FileInfo
	inFolder bool
	encoding textfile.Encoding
	isPage   bool
}

// sources are what some paths lead to.
type sources struct {
	paths    []string
	files    []source
	folders  []string
	skipped  []Skip
	encoding textfile.Encoding
}

func (l *Library) findSources(ctx context.Context, paths []string) (*sources, error) {
	found := &sources{paths: paths, skipped: []Skip{}, encoding: textfile.Encoding(l.Encoding)}
	for _, path := range paths {
		err := found.addPath(ctx, path)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			return nil, inputError{err}
		}
	}
	return found, nil
}

func (s *sources) addPath(ctx context.Context, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return fmt.Errorf("%w: check the path", err)
	}
	if !info.IsDir() {
		return s.addFile(source{given: path, name: filepath.Base(path)})
	}
	folder, err := resolve(path)
	if err != nil {
		return err
	}
	s.folders = append(s.folders, folder)
	return filepath.WalkDir(folder, func(inside string, entry fs.DirEntry, err error) error {
		if inside == folder || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		name, _ := filepath.Rel(folder, inside) // Both are absolute.
		file := source{given: filepath.Join(path, name), name: filepath.ToSlash(name), inFolder: true}
		hidden := textfile.Hidden(entry.Name())
		if err == nil && !hidden && !entry.IsDir() {
			err = s.addFile(file)
		}
		switch unfit, ok := errors.AsType[unfitError](err); {
		case ok:
			s.skipped = append(s.skipped, Skip{file.given, unfit.reason})
		case errors.As(err, new(*textfile.EncodingError)): // It is text that the user means to add.
			return err
		case err != nil:
			s.skipped = append(s.skipped, Skip{file.given, reasonUnreadable})
		case hidden:
			s.skipped = append(s.skipped, Skip{file.given, reasonHidden})
		}
		if hidden && entry.IsDir() {
			return filepath.SkipDir
		}
		return nil
	})
}

func (s *sources) addFile(file source) (err error) {
	file.info, err = os.Stat(file.given)
	if err != nil {
		return err
	}
	if !file.info.Mode().IsRegular() { // A pipe cannot be read twice, and may never end.
		return fmt.Errorf("%s is not a file or a folder: save what it gives as a file", file.given)
	}
	file.path, err = resolve(file.given)
	if err != nil {
		return err
	}
	file.encoding = s.encoding
	if err := file.findPage(); err != nil {
		return err
	}
	file.digest, err = file.hash()
	if err != nil {
		return err
	}
	s.files = append(s.files, file)
	return nil
}

// hash reads a file as text, so that a large binary one is refused at its start.
func (file source) hash() (string, error) {
	raw, err := os.Open(file.path)
	if err != nil {
		return "", err
	}
	defer raw.Close()
	var content io.Reader = raw
	if !file.isWorkbook() {
		content, err = file.encoding.For(file.path).NewReader(raw)
		if err != nil {
			return "", unfitError{reasonBinary, fmt.Errorf("%s: %w", file.given, err)}
		}
	}
	if file.info.Size() > maxTextBytes && !file.hasRows() { // Text past the limit is refused, however it goes on.
		content = io.LimitReader(content, maxTextBytes+1)
	}
	hash := sha256.New()
	if file.isPage { // The same text gives other records as a page.
		hash.Write([]byte("HTML\x00"))
	}
	if _, err := io.Copy(hash, content); err != nil {
		return "", fmt.Errorf("%s: %w", file.given, err)
	}
	return fmt.Sprintf("%.12x", hash.Sum(nil)), nil
}

var colourCode = regexp.MustCompile(`\x1b\[[0-9;]*[A-Za-z]`)

// uncoloured removes the codes that come with text from a terminal. Each ends in a letter, which
// would join the word after it.
func uncoloured(text string) string { return colourCode.ReplaceAllLiteralString(text, "") }

func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// nothing is the error for paths that lead to no records.
func (s *sources) nothing(skipped []Skip) error {
	return inputError{fmt.Errorf("found nothing to add in %s (%d skipped): give JSONL, CSV, .xlsx, text, Markdown or HTML", strings.Join(s.paths, ", "), len(skipped))}
}

// records yields a file's records. Any error but an [unfitSheetError] ends them.
func (file source) records() iter.Seq2[Record, error] {
	if file.hasRows() {
		return file.rows
	}
	return file.passages
}

func (file source) hasRows() bool {
	switch strings.ToLower(filepath.Ext(file.name)) {
	case ".jsonl", ".ndjson", ".json", ".csv", ".tsv":
		return true
	}
	return file.isWorkbook() || !file.isMarkdown() && !file.isPage && file.startsWithRecord() // as the tab-separated .txt that a spreadsheet saves
}

func (file source) isWorkbook() bool {
	return slices.Contains([]string{".xlsx", ".xlsm"}, strings.ToLower(filepath.Ext(file.name)))
}

func (file source) isMarkdown() bool {
	return slices.Contains([]string{".md", ".markdown", ".mdx"}, strings.ToLower(filepath.Ext(file.name)))
}
