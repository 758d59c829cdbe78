package harness

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

//go:embed requirements.txt
var requirements []byte

// InstallPeers returns an interpreter that has the pinned peers. It is kept in the user's cache, so
// only the first call takes minutes.
func InstallPeers(ctx context.Context) (python string, _ error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	venv := filepath.Join(cache, "dormouse-compare")
	python, pins := filepath.Join(venv, "bin", "python"), filepath.Join(venv, "pins")
	if installed, _ := os.ReadFile(pins); bytes.Equal(installed, requirements) {
		return python, nil
	}
	if err := Execute(ctx, nil, "python3", "-m", "venv", "--clear", venv); err != nil {
		return "", err
	}
	if err := Execute(ctx, bytes.NewReader(requirements), python, "-m", "pip", "install", "--quiet", "--no-deps", "-r", "/dev/stdin"); err != nil {
		return "", err
	}
	return python, os.WriteFile(pins, requirements, 0o600)
}

// Execute runs a program to its end. Its output is shown only in the error of a failure.
func Execute(ctx context.Context, input io.Reader, program string, args ...string) error {
	command := exec.CommandContext(ctx, program, args...)
	command.Stdin = input
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}
