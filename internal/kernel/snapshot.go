package kernel

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"
)

// The limits of a snapshot. docs/reference/snapshots.md lists them for users, and kernel/limits.py has the
// last three too.
const (
	snapshotTime     = time.Minute
	restoreTime      = 2 * time.Minute
	maxSnapshotBytes = 2 << 30

	maxSections  = 1<<16 + 1 // the index, and the most that fit: no other is under 32 KiB
	maxNames     = 1000      // in a manifest; the snapshot itself holds any number
	maxNameBytes = 400
)

// snapshotFormat rises when an older kernel cannot read what this one writes. A kernel reads every
// earlier format.
const snapshotFormat = 2

var (
	// ErrNoBlob is what [Blobs.Get] returns for a blob that is missing.
	ErrNoBlob = errors.New("no such blob")

	// ErrMovedOn means that the kernel has begun a later cell than the one that was asked about.
	ErrMovedOn = errors.New("the kernel has moved on to another cell")
)

// A SnapshotError is a kernel's failure to save or restore its variables. Trying again is of no use.
type SnapshotError struct {
	Why string // a clause fit for the model, such as "saving took over 60 seconds"
}

func (e *SnapshotError) Error() string { return e.Why }

// Blobs keeps the pieces of snapshots, each of at most 1 MiB, under its SHA-256 in hex.
type Blobs interface {
	// Has reports whether a blob is known to be kept. It is asked of every blob, so must be cheap.
	Has(hash string) bool
	// Put may keep data.
	Put(ctx context.Context, data []byte) (hash string, err error)
	Get(ctx context.Context, hash string) ([]byte, error)
}

// A Snapshot is a kernel's variables, as they were after one cell.
type Snapshot struct {
	Manifest json.RawMessage
	Blobs    []string // every hash that it needs, sorted
}

// A manifest is all that the host knows of a snapshot. What is in the sections, only a runner reads.
type manifest struct {
	Format int      `json:"format"`
	Cells  int      `json:"cells"` // how many have run; here, so that a cell that changes nothing adds no blob
	Names  []string `json:"names"`
	// Sections holds the blobs of each large pickle or buffer, and last those of the index, which
	// has everything small.
	Sections [][]string `json:"sections"`
}

// Names lists the variables that were saved, up to 1,000 of them.
func (s Snapshot) Names() []string {
	m, _ := s.decode()
	return m.Names
}

// decode returns as much of the manifest as can be read.
func (s Snapshot) decode() (m manifest, intact bool) {
	err := json.Unmarshal(s.Manifest, &m)
	return m, err == nil && m.Format > 0 && len(m.Sections) > 0 && len(m.Sections) <= maxSections
}

// snapshotLimits lets a test lower the limits. Zero means the usual one.
type snapshotLimits struct {
	time  time.Duration
	bytes int64
}

// A taken is a runner's account of a snapshot. Its sections lie end to end in Inline or, if that is
// empty, in the spool.
type taken struct {
	Cells  int      `json:"cells"`
	Names  []string `json:"names"`
	Sizes  []int64  `json:"sizes"`
	Inline []byte   `json:"inline"`
}

// Snapshot saves the variables as they are after a cell, which must be the kernel's latest, or else
// the error is ErrMovedOn. A value that cannot be saved is no error: Restore names it. The error is
// a *SnapshotError if the kernel lives and could not do it, and ErrGone if the kernel has ended.
func (k *Kernel) Snapshot(ctx context.Context, afterCell string, blobs Blobs) (Snapshot, error) {
	if err := k.awaitPickler(ctx); err != nil {
		return Snapshot{}, err
	}
	req := request{
		Op:       "snapshot",
		Cell:     afterCell,
		Budget:   cmp.Or(k.limits.time, snapshotTime).Seconds(),
		MaxBytes: cmp.Or(k.limits.bytes, maxSnapshotBytes),
		DiskRoom: k.bench.layout.space().ForSnapshot(),
		Spool:    k.spoolName(),
	}
	var snapshot Snapshot
	// All within the exchange, because the supervisor removes the spool of a worker that hangs up.
	err := k.exchange(ctx, func(c *conn) error {
		r, err := c.call(req, "taken")
		if err != nil {
			return err
		}
		if err := r.Taken.check(req.MaxBytes); err != nil {
			return err
		}
		var data io.Reader = bytes.NewReader(r.Taken.Inline)
		if len(r.Taken.Inline) == 0 {
			spool, err := k.takeSpool(req.Spool)
			if err != nil {
				return &SnapshotError{Why: "its file cannot be read: " + err.Error()}
			}
			defer spool.Close()
			if err := r.Taken.checkRoom(spool, blobs, k.bench.layout.space().ForSnapshot()); err != nil {
				return err
			}
			data = spool
		}
		snapshot, err = r.Taken.store(ctx, data, blobs)
		return err
	})
	if err != nil {
		return Snapshot{}, fmt.Errorf("snapshot kernel %s: %w", k.id, err)
	}
	return snapshot, nil
}

func (t taken) check(room int64) error {
	valid := t.Cells >= 0 && len(t.Sizes) > 0 && len(t.Sizes) <= maxSections && len(t.Names) <= maxNames
	for _, size := range t.Sizes {
		valid = valid && size > 0 && size <= room
		room -= size
	}
	for _, name := range t.Names {
		valid = valid && len(name) <= maxNameBytes
	}
	if !valid {
		return &SnapshotError{Why: "the kernel's account of it breaks the limits"}
	}
	return nil
}

// store cuts each section into blobs, and puts those that are new.
func (t taken) store(ctx context.Context, data io.Reader, blobs Blobs) (Snapshot, error) {
	m := manifest{Format: snapshotFormat, Cells: t.Cells, Names: printables(t.Names)}
	needed := map[string]bool{}
	for _, size := range t.Sizes {
		var section []string
		for chunk, err := range chunks(data, size) {
			if err != nil {
				return Snapshot{}, &SnapshotError{Why: "its data cannot be read: " + err.Error()}
			}
			if err := ctx.Err(); err != nil {
				return Snapshot{}, err
			}
			hash := hashOf(chunk)
			if !needed[hash] && !blobs.Has(hash) {
				if kept, err := blobs.Put(ctx, bytes.Clone(chunk)); err != nil {
					return Snapshot{}, err
				} else if kept != hash {
					return Snapshot{}, fmt.Errorf("blob %s was kept as %s", hash, kept)
				}
			}
			needed[hash] = true
			section = append(section, hash)
		}
		m.Sections = append(m.Sections, section)
	}
	encoded, err := json.Marshal(m)
	return Snapshot{Manifest: encoded, Blobs: slices.Sorted(maps.Keys(needed))}, err
}

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
