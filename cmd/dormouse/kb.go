package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/dormouse/dormouse/tools/knowledge"
)

// knowledge returns the data folder's knowledge bases. It touches nothing.
func (a *cli) knowledge() *knowledge.Library {
	library := knowledge.New(filepath.Join(a.settings.DataDir, "kb"))
	library.Encoding = string(a.settings.Encoding)
	return library
}

// pickKB returns the base that --kb means: one of that name, or else one made from the file or
// folder. The default base need not exist, for a run may never search it.
func (a *cli) pickKB(ctx context.Context, flag string) (base string, err error) {
	if base = cmp.Or(flag, knowledge.Default); base == knowledge.Default {
		return base, nil
	}
	library := a.knowledge()
	defer library.Close()
	if err = library.Check(base); err == nil {
		return base, nil
	}
	_, notFound := os.Stat(flag)
	switch {
	case notFound == nil:
		base, err = library.ForPath(ctx, flag)
		return base, blameKB(err)
	case errors.Is(err, knowledge.ErrBadInput):
		return "", usagef("--kb: %w: give a file, a folder, or a name that `dormouse kb ls` lists", notFound)
	default:
		return "", blameKB(err)
	}
}

// blameKB marks the library's errors that are the user's to mend.
func blameKB(err error) error {
	if errors.Is(err, knowledge.ErrBadInput) || errors.Is(err, knowledge.ErrNoBase) {
		return usageError{err}
	}
	return err
}
