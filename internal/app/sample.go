package app

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dormouse/dormouse/internal/app/config"
)

// WriteSampleConfig writes a config file to start from, with the settings' model, and returns its absolute path.
func (a *App) WriteSampleConfig(file string, replace bool) (string, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return "", Invalidf("%s is not a file: name one, such as config.yaml", file)
	}
	switch err := writePrivate(file, config.Sample(AnchorScript(a.Settings.Model)), replace); {
	case errors.Is(err, fs.ErrExist):
		return "", Invalidf("%s exists: edit it, or replace it with --force", file)
	case err != nil:
		return "", fmt.Errorf("write the config file: %w: name another with `dormouse init FILE`", err)
	}
	return file, nil
}

// writePrivate writes a file that only its owner can read, since keys may be added to it.
func writePrivate(path, text string, replace bool) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	mode := os.O_EXCL
	if replace {
		mode = os.O_TRUNC
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|mode, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Chmod(0o600), file.Close())
}
