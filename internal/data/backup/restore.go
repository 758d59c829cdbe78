package backup

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/dormouse/dormouse/internal/job/limits"
)

// stagePrefix starts the name of the folder, in the data folder, that an archive is unpacked into.
const stagePrefix = ".restoring-"

// Restore fills a data folder that is empty or absent. It reads the whole archive before it writes
// anything, and checkStore may refuse the unpacked store before anything is put in its place.
func Restore(ctx context.Context, archive, dataDir string, checkStore func(path string) error) (Manifest, error) {
	if err := requireEmpty(dataDir); err != nil {
		return Manifest{}, err
	}
	r, err := open(ctx, archive)
	if err != nil {
		return Manifest{}, err
	}
	defer r.file.Close()
	if err := requireRoom(dataDir, r.Size()); err != nil {
		return Manifest{}, err
	}
	if err := r.verify(); err != nil {
		return Manifest{}, err
	}
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return Manifest{}, fmt.Errorf("data folder: %w: choose another with --data-dir", err)
	}
	_ = os.Chmod(dataDir, 0o700) // A mounted volume may not be ours to change.
	stage, err := os.MkdirTemp(dataDir, stagePrefix)
	if err != nil {
		return Manifest{}, err
	}
	defer os.RemoveAll(stage)
	m, err := unpack(ctx, archive, stage)
	if err != nil {
		return m, err
	}
	if m.Has(StoreFile) {
		if err := checkStore(filepath.Join(stage, StoreFile)); err != nil {
			return m, limits.Invalidf("the store in %s: %w", archive, err)
		}
	}
	if err := install(m, stage, dataDir); err != nil {
		return m, err
	}
	entries, _ := os.ReadDir(dataDir) // What a restore that was killed left costs only space.
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), stagePrefix) {
			_ = os.RemoveAll(filepath.Join(dataDir, entry.Name()))
		}
	}
	return m, nil
}

// requireEmpty passes over what a fresh volume holds, and what a restore that was killed left.
func requireEmpty(dataDir string) error {
	entries, err := os.ReadDir(dataDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return limits.Invalidf("data folder: %w: choose another with --data-dir", err)
	}
	for _, entry := range entries {
		if name := entry.Name(); name != "lost+found" && !strings.HasPrefix(name, stagePrefix) {
			return limits.Invalidf("%s is not empty, and a restore never writes over data: move it away, or choose another --data-dir", dataDir)
		}
	}
	return nil
}

// requireRoom keeps a small archive that unpacks to a great deal from filling the disk.
func requireRoom(dataDir string, bytes int64) error {
	var disk syscall.Statfs_t
	for dir := dataDir; syscall.Statfs(dir, &disk) != nil; dir = filepath.Dir(dir) {
		if dir == filepath.Dir(dir) {
			return nil
		}
	}
	if free := float64(disk.Bavail) * float64(disk.Bsize); float64(bytes) > free {
		return limits.Invalidf("the backup unpacks to %d MiB, and the disk of %s has %.0f free: free some, or choose another --data-dir", bytes>>20, dataDir, free/(1<<20))
	}
	return nil
}

// unpack checks each file again, as the archive may have changed since it was verified.
func unpack(ctx context.Context, archive, dir string) (Manifest, error) {
	r, err := open(ctx, archive)
	if err != nil {
		return Manifest{}, err
	}
	defer r.file.Close()
	if err := os.Mkdir(filepath.Join(dir, knowledgeDir), 0o700); err != nil {
		return Manifest{}, err
	}
	for _, file := range r.Files {
		path := filepath.Join(dir, file.Name)
		if err := create(path, func(w io.Writer) error { return r.next(w, file) }); err != nil {
			return Manifest{}, err
		}
		if err := checkDatabase(ctx, path); err != nil {
			return Manifest{}, r.unsound(fmt.Errorf("%s: %w", file.Name, err))
		}
	}
	return r.Manifest, nil
}

// install puts Temporal's file in last, so that no crash leaves histories without their store. A link,
// unlike a rename, never replaces what an engine has made meanwhile.
func install(m Manifest, stage, dataDir string) error {
	for _, file := range slices.Backward(m.Files) {
		path := filepath.Join(dataDir, file.Name)
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if err == nil {
			err = os.Link(filepath.Join(stage, file.Name), path)
		}
		if err == nil {
			err = syncDir(filepath.Dir(path))
		}
		if err != nil {
			return fmt.Errorf("%w: move %s away, and restore again", err, dataDir)
		}
	}
	return syncDir(dataDir)
}

// A reader is an archive whose manifest has been read and checked.
type reader struct {
	Manifest
	file    *os.File
	zipped  *gzip.Reader
	entries *tar.Reader
}

func open(ctx context.Context, archive string) (*reader, error) {
	if info, err := os.Stat(archive); err == nil && !info.Mode().IsRegular() { // A pipe cannot be read twice.
		return nil, limits.Invalidf("%s is not a plain file: name one that `dormouse backup` wrote", archive)
	}
	file, err := os.Open(archive)
	if err != nil {
		return nil, limits.Invalidf("%w: check the path", err)
	}
	r := &reader{file: file}
	err = r.readManifest(ctx)
	if r.Format > format {
		err = limits.Invalidf("%s has format %d, and this dormouse knows formats up to %d: upgrade dormouse", archive, r.Format, format)
	} else if err != nil {
		err = r.unsound(err)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return r, nil
}

func isArchive(ctx context.Context, path string) bool {
	r, err := open(ctx, path)
	return err == nil && r.file.Close() == nil
}

func (r *reader) readManifest(ctx context.Context) (err error) {
	r.zipped, err = gzip.NewReader(interruptible{ctx, r.file})
	if err != nil {
		return err
	}
	r.entries = tar.NewReader(r.zipped)
	header, err := r.entries.Next()
	if err != nil {
		return err
	}
	if header.Name != manifestName || header.Size > maxManifestBytes {
		return errors.New("it does not start with a manifest")
	}
	if err := json.NewDecoder(r.entries).Decode(&r.Manifest); err != nil {
		return fmt.Errorf("its manifest: %w", err)
	}
	return r.check()
}

// next writes the next entry to w, and fails unless that is the file.
func (r *reader) next(w io.Writer, file File) error {
	header, err := r.entries.Next()
	if err != nil {
		return r.unsound(fmt.Errorf("%s: %w", file.Name, err))
	}
	if header.Name != file.Name || header.Size != file.Size || header.Typeflag != tar.TypeReg {
		return r.unsound(fmt.Errorf("its entry %.80q is not as the manifest says", header.Name))
	}
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(hash, w), r.entries); errors.As(err, new(*os.PathError)) {
		return err // The disk is at fault, and not the archive.
	} else if err != nil {
		return r.unsound(fmt.Errorf("%s: %w", file.Name, err))
	}
	if hex.EncodeToString(hash.Sum(nil)) != file.SHA256 {
		return r.unsound(fmt.Errorf("%s does not match its checksum", file.Name))
	}
	return nil
}

// verify reads the rest of the archive, and keeps none of it.
func (r *reader) verify() error {
	for _, file := range r.Files {
		if err := r.next(io.Discard, file); err != nil {
			return err
		}
	}
	if _, err := r.entries.Next(); !errors.Is(err, io.EOF) {
		return r.unsound(errors.New("it does not end where the manifest says"))
	}
	const padding = 1 << 20 // More than tar ever adds. Only at its end does gzip check its own sum.
	if _, err := io.Copy(io.Discard, io.LimitReader(r.zipped, padding)); err != nil {
		return r.unsound(err)
	}
	return nil
}

func (r *reader) unsound(err error) error {
	if errors.Is(err, context.Canceled) {
		return err
	}
	return limits.Invalidf("%s is damaged, cut short or not a backup: %w: use another copy", r.file.Name(), err)
}
