package main

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
)

var (
	//go:embed peers/*.py
	sources embed.FS
	//go:embed requirements.txt
	requirements []byte
	//go:embed chart.py
	chartSource string
)

// installPeers returns an interpreter that has the pinned peers. It is kept in the user's cache.
func installPeers(ctx context.Context) (python string, _ error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	venv := filepath.Join(cache, "dormouse-compare")
	python, pins := filepath.Join(venv, "bin", "python"), filepath.Join(venv, "pins")
	if installed, _ := os.ReadFile(pins); bytes.Equal(installed, requirements) {
		return python, nil
	}
	log.Printf("installing the peers in %s", venv)
	if err := execute(ctx, nil, "python3", "-m", "venv", "--clear", venv); err != nil {
		return "", err
	}
	if err := execute(ctx, bytes.NewReader(requirements), python, "-m", "pip", "install", "--quiet", "--no-deps", "-r", "/dev/stdin"); err != nil {
		return "", err
	}
	return python, os.WriteFile(pins, requirements, 0o600)
}

// A curve is the milliseconds that each of a run's steps took.
type curve struct {
	Name  string    `json:"name"`
	Times []float64 `json:"times"`
}

func (c *contest) draw(ctx context.Context, path string, curves []curve) error {
	input, err := json.Marshal(curves)
	if err != nil {
		return err
	}
	return execute(ctx, bytes.NewReader(input), c.python, "-c", chartSource, path)
}

func execute(ctx context.Context, input io.Reader, program string, args ...string) error {
	command := exec.CommandContext(ctx, program, args...)
	command.Stdin = input
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}
