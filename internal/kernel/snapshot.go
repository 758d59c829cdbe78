package kernel

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

// The limits of a snapshot. docs/reference/limits.md lists them for users, and python/limits.py has the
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

// A manifest is all that the worker knows of a snapshot. What is in the sections, only a runner reads.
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

// A snapshotReport is a runner's report on a snapshot. Its sections lie end to end in Inline or, if that is
// empty, in the spool.
type snapshotReport struct {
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

func (r snapshotReport) check(room int64) error {
	valid := r.Cells >= 0 && len(r.Sizes) > 0 && len(r.Sizes) <= maxSections && len(r.Names) <= maxNames
	for _, size := range r.Sizes {
		valid = valid && size > 0 && size <= room
		room -= size
	}
	for _, name := range r.Names {
		valid = valid && len(name) <= maxNameBytes
	}
	if !valid {
		return &SnapshotError{Why: "the kernel's report on it breaks the limits"}
	}
	return nil
}

// store cuts each section into blobs, and puts those that are new.
func (r snapshotReport) store(ctx context.Context, data io.Reader, blobs Blobs) (Snapshot, error) {
	m := manifest{Format: snapshotFormat, Cells: r.Cells, Names: printables(r.Names)}
	needed := map[string]bool{}
	for _, size := range r.Sizes {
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

var errDamaged = errors.New("a piece of it is missing or corrupt")

// A sectionMap tells a runner where a snapshot's sections are: in Inline or, if that is empty, in the spool.
type sectionMap struct {
	Cells    int     `json:"cells"`
	Sections []*span `json:"sections"` // nil for one that is damaged
	Inline   []byte  `json:"inline,omitempty"`
}

type span struct {
	Offset int64 `json:"offset"`
	Size   int64 `json:"size"`
}

// Restore brings a snapshot's variables into a kernel that has run no cell. The notes are sentences
// for the model on what did not come back, and there are none if everything did. A damaged snapshot
// gives a note too. After a *SnapshotError, which means that loading killed or hung Python, the
// kernel is of no more use.
func (k *Kernel) Restore(ctx context.Context, s Snapshot, blobs Blobs) (notes []string, err error) {
	m, intact := s.decode()
	if !intact {
		return allLost(m, "the snapshot is damaged (its manifest cannot be read)"), nil
	}
	if m.Format > snapshotFormat {
		return allLost(m, "another version of dormouse took the snapshot"), nil
	}
	notes, err = k.restore(ctx, m, blobs)
	if errors.Is(err, errDamaged) {
		return allLost(m, fmt.Sprintf("the snapshot is damaged (%s)", errDamaged)), nil
	} else if err != nil {
		return nil, fmt.Errorf("restore kernel %s: %w", k.id, err)
	}
	return notes, nil
}

func (k *Kernel) restore(ctx context.Context, m manifest, blobs Blobs) (notes []string, err error) {
	req := request{Op: "restore", Budget: cmp.Or(k.limits.time, restoreTime).Seconds(), Spool: k.spoolName()}
	req.Packages.Environment = k.Environment()
	if len(m.Sections) == 1 && len(m.Sections[0]) == 1 {
		var data bytes.Buffer // One blob is never too long for a request.
		req.Restoring, err = m.fetch(ctx, blobs, &data)
		req.Restoring.Inline = data.Bytes()
	} else {
		defer k.removeSpool(req.Spool)
		err = k.fillSpool(req.Spool, func(spool io.Writer) (err error) {
			req.Restoring, err = m.fetch(ctx, blobs, spool)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	if err := k.awaitPickler(ctx); err != nil {
		return nil, err
	}
	err = k.exchange(ctx, func(c *conn) error {
		r, err := c.call(req, "restored")
		notes = printables(r.Notes)
		return err
	})
	return notes, err
}

// fetch writes the sections end to end. A damaged one costs only the values in it, unless it is the index.
func (m manifest) fetch(ctx context.Context, blobs Blobs, to io.Writer) (sectionMap, error) {
	r := sectionMap{Cells: m.Cells, Sections: make([]*span, len(m.Sections))}
	var offset int64
	for i, hashes := range m.Sections {
		size, err := fetchSection(ctx, blobs, hashes, to, maxSnapshotBytes-offset)
		if err == nil {
			r.Sections[i] = &span{Offset: offset, Size: size}
		} else if !errors.Is(err, errDamaged) || i == len(m.Sections)-1 {
			return r, err
		}
		offset += size
	}
	return r, nil
}

func fetchSection(ctx context.Context, blobs Blobs, hashes []string, to io.Writer, room int64) (written int64, _ error) {
	if len(hashes) == 0 {
		return 0, errDamaged
	}
	for _, hash := range hashes {
		data, err := blobs.Get(ctx, hash)
		if err != nil && !errors.Is(err, ErrNoBlob) {
			return written, err
		}
		if err != nil || hashOf(data) != hash || written+int64(len(data)) > room {
			return written, errDamaged
		}
		if _, err := to.Write(data); err != nil {
			return written, err
		}
		written += int64(len(data))
	}
	return written, nil
}

func allLost(m manifest, why string) []string {
	note := "No variable, import or function came back, because " + why + "."
	if len(m.Names) > 0 {
		note += " Lost: `" + printable(strings.Join(m.Names, "`, `")) + "`."
	}
	return []string{note}
}

// A spool is a file that carries a large snapshot between the worker and a runner. It lies in the
// kernel's TMPDIR, where a cell can put anything in its place. python/supervisor.py clears away those
// that a dead worker leaves.

func (k *Kernel) spoolName() string { return ".snapshot." + k.id + "." + rand.Text() }

func (k *Kernel) openTmp() (*os.Root, error) {
	workspace := k.folder.workspace()
	if workspace == "" {
		return nil, ErrGone
	}
	return os.OpenRoot(k.bench.layout.binding(workspace).Tmp)
}

// takeSpool opens a spool and removes its name, so that nothing is left however this process ends.
func (k *Kernel) takeSpool(name string) (*os.File, error) {
	tmp, err := k.openTmp()
	if err != nil {
		return nil, err
	}
	defer tmp.Close()
	defer func() { _ = tmp.Remove(name) }()
	return openPlain(tmp, name)
}

// openPlain opens a regular file that has no other name.
func openPlain(tmp *os.Root, name string) (*os.File, error) {
	named, err := tmp.Lstat(name)
	if err != nil {
		return nil, err
	}
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	file, err := tmp.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	opened, err := file.Stat()
	if err != nil || !opened.Mode().IsRegular() || !os.SameFile(named, opened) || opened.Sys().(*syscall.Stat_t).Nlink > 1 {
		return nil, errors.Join(errors.New("it is not a plain file"), err, file.Close())
	}
	return file, nil
}

func (k *Kernel) fillSpool(name string, fill func(io.Writer) error) error {
	tmp, err := k.openTmp()
	if err != nil {
		return err
	}
	defer tmp.Close()
	file, err := tmp.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Close())
}

// checkRoom refuses a spool whose new blobs would take more than room, before any of them is stored.
func (r snapshotReport) checkRoom(spool io.ReaderAt, blobs Blobs, room int64) error {
	var total int64
	for _, size := range r.Sizes {
		total += size
	}
	if total <= room {
		return nil
	}
	data := io.NewSectionReader(spool, 0, total)
	for _, size := range r.Sizes {
		for chunk, err := range chunks(data, size) {
			if err != nil {
				return &SnapshotError{Why: "its data cannot be read: " + err.Error()}
			}
			if !blobs.Has(hashOf(chunk)) {
				room -= int64(len(chunk))
			}
			if room < 0 {
				return &SnapshotError{Why: "the disk has too little room for the variables"}
			}
		}
	}
	return nil
}

// removeSpool may fail, because the supervisor removes what is left when the kernel ends.
func (k *Kernel) removeSpool(name string) {
	if tmp, err := k.openTmp(); err == nil {
		defer tmp.Close()
		_ = tmp.Remove(name)
	}
}
