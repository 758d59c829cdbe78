package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path"

	"github.com/dormouse/dormouse/store"
)

// partPrefix starts the name of a file that is still being written.
const partPrefix = ".dormouse-part-"

var errDamaged = errors.New("its content is missing from the store, or damaged")

// content writes a file's bytes.
type content func(io.Writer) error

// stored is the content of a file whose pieces are in blobs.
func stored(ctx context.Context, file store.File, blobs Blobs) content {
	return func(w io.Writer) error {
		left := file.Size
		for _, hash := range file.Blobs {
			piece, err := blobs.Get(ctx, hash)
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return storeError{err}
			}
			if left -= int64(len(piece)); err != nil || left < 0 || store.BlobHash(piece) != hash {
				return errDamaged
			}
			if _, err := w.Write(piece); err != nil {
				return err
			}
		}
		if left != 0 {
			return errDamaged
		}
		return nil
	}
}

// partBeside returns a free name from which a file can be renamed to name.
func partBeside(name string) string { return path.Join(path.Dir(name), partPrefix+rand.Text()) }

// writeNew makes a file that has the time of like and, but for the umask, its permissions.
func writeNew(root *os.Root, name string, like store.File, write content) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, like.Mode.Perm())
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return err
	}
	return root.Chtimes(name, like.ModTime, like.ModTime)
}
