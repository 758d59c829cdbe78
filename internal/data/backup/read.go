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
	"os"
)

// A reader is an archive whose manifest has been read and checked.
type reader struct {
	Manifest
	file    *os.File
	zipped  *gzip.Reader
	entries *tar.Reader
}

func open(ctx context.Context, archive string) (*reader, error) {
	if info, err := os.Stat(archive); err == nil && !info.Mode().IsRegular() { // A pipe cannot be read twice.
		return nil, refusef("%s is not a plain file: name one that `dormouse backup` wrote", archive)
	}
	file, err := os.Open(archive)
	if err != nil {
		return nil, refusef("%w: check the path", err)
	}
	r := &reader{file: file}
	if err = r.readManifest(ctx); r.Format > format {
		err = refusef("%s has format %d, and this dormouse knows formats up to %d: upgrade dormouse", archive, r.Format, format)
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
	if r.zipped, err = gzip.NewReader(interruptible{ctx, r.file}); err != nil {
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
		return err // The fault is a disk's.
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
	return refusef("%s is damaged, cut short or not a backup: %w: use another copy", r.file.Name(), err)
}
