package backup

import (
	"archive/tar"
	"cmp"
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
	"time"

	"github.com/dormouse/dormouse/internal/job/limits"
)

// Source says what to back up.
type Source struct {
	DataDir string
	// Temporal says whether the data folder's own is in use.
	Temporal bool
	// Store is the path of a SQLite store, or "".
	Store   string
	Version string
}

// Write makes the archive, whole or not at all, and only this user can read it. It replaces an earlier
// archive, and no other kind of file. It needs room beside the archive for a copy of each database.
func Write(ctx context.Context, archive string, from Source) (Manifest, error) {
	m := Manifest{Format: format, Version: from.Version, CreatedAt: time.Now().UTC()}
	if _, err := os.Lstat(archive); err == nil && !isArchive(ctx, archive) {
		return m, limits.Invalidf("%s is there already, and is not a backup: choose another name", archive)
	}
	scratch, err := os.MkdirTemp(filepath.Dir(archive), ".dormouse-backup-")
	if err != nil {
		return m, limits.Invalidf("write %s: %w: choose a folder that you can write to", archive, errors.Unwrap(err))
	}
	defer os.RemoveAll(scratch)
	m.Files, err = from.copyTo(ctx, scratch)
	if err != nil {
		return m, err
	}
	if len(m.Files) == 0 {
		return m, limits.Invalidf("%s holds nothing to back up: check --data-dir", from.DataDir)
	}
	if m.Has(StoreFile) {
		m.LeftOut, err = leftOut(ctx, filepath.Join(scratch, StoreFile))
		if err != nil {
			return m, err
		}
	}
	draft := filepath.Join(scratch, "archive")
	err = create(draft, func(w io.Writer) error { return pack(ctx, w, m, scratch) })
	if err == nil {
		err = os.Rename(draft, archive)
	}
	if err != nil {
		return m, fmt.Errorf("write %s: %w", archive, err)
	}
	return m, syncDir(filepath.Dir(archive))
}

// copyTo takes Temporal first. A store that is ahead of a history is what a reset leaves: a step that
// is tried again finds its commit there. A history that is ahead would count on events that are lost.
func (s Source) copyTo(ctx context.Context, dir string) (files []File, _ error) {
	var names []string
	if s.Temporal {
		names = append(names, TemporalFile)
	}
	if s.Store != "" {
		names = append(names, StoreFile)
	}
	bases, err := os.ReadDir(filepath.Join(s.DataDir, knowledgeDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, base := range bases {
		if name := knowledgeDir + "/" + base.Name(); allowed.MatchString(name) {
			names = append(names, name)
		}
	}
	if err := os.Mkdir(filepath.Join(dir, knowledgeDir), 0o700); err != nil {
		return nil, err
	}
	for _, name := range names {
		path := filepath.Join(s.DataDir, name)
		if name == StoreFile {
			path = s.Store
		}
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			if name == StoreFile && len(files) > 0 { // An engine makes its store first.
				return nil, limits.Invalidf("%s has histories, and there is no store at %s: name theirs with --store", s.DataDir, path)
			}
			continue
		}
		if err := CopyDatabase(ctx, path, filepath.Join(dir, name)); err != nil {
			return nil, err
		}
		files = append(files, File{Name: name})
	}
	for i, file := range files { // Hashing comes last, so that the copies are close in time.
		hash := sha256.New()
		files[i].Size, err = copyFile(ctx, hash, filepath.Join(dir, file.Name))
		if err != nil {
			return nil, err
		}
		files[i].SHA256 = hex.EncodeToString(hash.Sum(nil))
	}
	return files, nil
}

func pack(ctx context.Context, w io.Writer, m Manifest, dir string) error {
	manifest, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
	entries := tar.NewWriter(zipped)
	begin := func(name string, size int64) error {
		return entries.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: m.CreatedAt})
	}
	if err := begin(manifestName, int64(len(manifest))); err != nil {
		return err
	}
	if _, err := entries.Write(manifest); err != nil {
		return err
	}
	for _, file := range m.Files {
		if err := begin(file.Name, file.Size); err != nil {
			return err
		}
		if _, err := copyFile(ctx, entries, filepath.Join(dir, file.Name)); err != nil {
			return err
		}
	}
	return cmp.Or(entries.Close(), zipped.Close())
}
