package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

const (
	cellsPerRound = 200
	smallState    = `import json, math
from dataclasses import dataclass
@dataclass
class Point:
    x: float
    y: float
def norm(p): return math.hypot(p.x, p.y)
points = [Point(i, -i) for i in range(20)]
names = {f"name{i}": i for i in range(100)}
text, count = "word " * 200, 0`
)

// measureKernel times a sandboxed kernel from the worker's side of its socket, with no Temporal.
func measureKernel(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "dormouse-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	db, err := sqlite.Open(ctx, filepath.Join(dir, "store.db"))
	if err != nil {
		return err
	}
	defer db.Close()
	bench, err := kernel.New(kernel.Config{Dir: dir})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, bench.Shutdown(ctx), bench.Close()) }()
	k := timedKernel{db: db}
	k.Kernel, err = bench.Start(ctx, "bench")
	if err != nil {
		return err
	}
	if _, err := db.Claim(ctx, "bench", "run", store.Profile{}); err != nil {
		return err
	}
	if _, _, err := k.step(ctx, smallState); err != nil {
		return err
	}

	var cells, snapshots harness.Samples
	for range *rounds {
		var cell, snapshot time.Duration
		for range cellsPerRound {
			ran, _, err := k.step(ctx, "")
			_, saved, again := k.step(ctx, "count += 1")
			if err := errors.Join(err, again); err != nil {
				return err
			}
			cell, snapshot = cell+ran, snapshot+saved
		}
		cells.Add(cell / cellsPerRound)
		snapshots.Add(snapshot / cellsPerRound)
	}
	cells.Report("an empty cell", "ms", 2)
	snapshots.Report("a snapshot of a small state, synced to disk", "ms", 5)
	return nil
}

// timedKernel is also its snapshots' [kernel.Blobs], and one that never has a blob already.
type timedKernel struct {
	*kernel.Kernel
	db      store.Store
	cells   int
	pending [][]byte
}

// step runs a cell and saves a snapshot, and times each.
func (k *timedKernel) step(ctx context.Context, code string) (ran, saved time.Duration, _ error) {
	k.cells, k.pending = k.cells+1, nil
	id, began := fmt.Sprint(k.cells), time.Now()
	outcome, err := k.Run(ctx, kernel.Cell{ID: id, Code: code}, nil)
	if err := errors.Join(err, k.Ack(ctx, id)); err != nil {
		return 0, 0, err
	}
	if outcome.Status != kernel.Completed {
		return 0, 0, fmt.Errorf("the cell ended as %s: %s", outcome.Status, outcome.Error)
	}
	ran, began = time.Since(began), time.Now()
	taken, err := k.Snapshot(ctx, id, k)
	if err != nil {
		return 0, 0, err
	}
	snapshot := store.Snapshot{Variables: store.Variables{Manifest: taken.Manifest, Blobs: taken.Blobs}}
	err = k.db.SaveSnapshot(ctx, store.Fence{Session: "bench", Run: "run"}, snapshot, k.pending)
	return ran, time.Since(began), err
}

func (*timedKernel) Has(string) bool { return false }

func (k *timedKernel) Put(_ context.Context, data []byte) (string, error) {
	k.pending = append(k.pending, data)
	return store.BlobHash(data), nil
}

func (k *timedKernel) Get(ctx context.Context, hash string) ([]byte, error) {
	return k.db.Blob(ctx, "bench", hash)
}
