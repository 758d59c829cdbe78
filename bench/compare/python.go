package main

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"

	"github.com/dormouse/dormouse/bench/internal/harness"
)

var (
	//go:embed peers/*.py
	sources embed.FS
	//go:embed chart.py
	chartSource string
)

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
	return harness.Execute(ctx, bytes.NewReader(input), c.python, "-c", chartSource, path)
}
