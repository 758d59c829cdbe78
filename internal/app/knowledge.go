package app

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/dormouse/dormouse/tools/knowledge"
)

// WithKnowledge lends use the data folder's knowledge bases. It creates nothing itself, and marks the
// library's errors that are the user's.
func (a *App) WithKnowledge(use func(*knowledge.Library) error) error {
	library := knowledge.New(filepath.Join(a.Settings.DataDir, "kb"))
	defer library.Close()
	library.Encoding = string(a.Settings.Encoding)
	err := use(library)
	if errors.Is(err, knowledge.ErrBadInput) || errors.Is(err, knowledge.ErrNoBase) {
		return Invalid(err)
	}
	return err
}

// PickKB returns the knowledge base that a value of --kb means: one of that name, or else one made from
// that file or folder. The default base need not exist, as a run may never search it.
func (a *App) PickKB(ctx context.Context, nameOrPath string) (string, error) {
	base := cmp.Or(nameOrPath, knowledge.Default)
	if base == knowledge.Default {
		return base, nil
	}
	err := a.WithKnowledge(func(library *knowledge.Library) error {
		err := library.Check(base)
		if err == nil {
			return nil
		}
		switch _, noFile := os.Stat(nameOrPath); {
		case noFile == nil:
			base, err = library.ForPath(ctx, nameOrPath)
		case errors.Is(err, knowledge.ErrBadInput): // It is no name either, so a path was meant.
			err = Invalidf("--kb: %w: give a file, a folder, or a name that `dormouse kb ls` lists", noFile)
		}
		return err
	})
	return base, err
}
