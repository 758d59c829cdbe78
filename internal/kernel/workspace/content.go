package workspace

import (
	"context"
	"errors"
	"io"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/dormouse/dormouse/store"
)

// maxPackedBytes is the size up to which a file of a large workspace shares a blob, its pack, with others. The store
// then has a blob to write and to keep track of for each megabyte, and not for each file.
const maxPackedBytes = BlobBytes / 4

// A Builder collects files, and stores their content and their list.
type Builder struct {
	Blobs Blobs
	files []store.File
	// pack is the content of the files whose indexes are in packed.
	pack   []byte
	packed []int
}

// Add takes a file whose pieces are stored, a folder or a link.
func (b *Builder) Add(file store.File) { b.files = append(b.files, file) }

// Packs reports whether a file is one for [Builder.Pack].
func Packs(file store.File) bool { return 0 < file.Size && file.Size <= maxPackedBytes }

// Pack takes a small file with its content.
func (b *Builder) Pack(ctx context.Context, file store.File, content []byte) error {
	if len(b.pack)+len(content) > BlobBytes {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	file.Blobs = []string{store.BlobHash(content)}
	file.Offset = int64(len(b.pack))
	b.pack = append(b.pack, content...)
	b.packed = append(b.packed, len(b.files))
	b.Add(file)
	return nil
}

func (b *Builder) flush(ctx context.Context) error {
	if len(b.packed) == 0 {
		return nil
	}
	hash, err := b.Blobs.Put(ctx, b.pack)
	if err != nil {
		return storeError{err}
	}
	for _, i := range b.packed {
		b.files[i].Pack = hash
	}
	b.pack, b.packed = nil, nil
	return nil
}

// Finish stores what is left, and returns the files as a store keeps them. They share what they can with previous.
func (b *Builder) Finish(ctx context.Context, previous store.Workspace) (store.Workspace, error) {
	if err := b.flush(ctx); err != nil {
		return store.Workspace{}, err
	}
	slices.SortFunc(b.files, byPath)
	return list(ctx, b.files, previous.Pages, b.Blobs)
}

// ErrDamaged means that the store lacks a blob, or has a wrong one.
var ErrDamaged = errors.New("its content is missing from the store, or damaged")

// cachedPacks is enough for files that are read in order of path, though they were packed level by level.
const cachedPacks = 32

// A Reader reads stored files. It keeps the packs that it read last, and is safe for concurrent use.
type Reader struct {
	packs *lru.Cache[string, []byte]
}

// NewReader returns a reader that has read nothing.
func NewReader() Reader {
	packs, _ := lru.New[string, []byte](cachedPacks) // It fails only for a size below 1.
	return Reader{packs}
}

// Copy writes a file's content to w, a piece at a time. It may have written some when it returns [ErrDamaged].
func (r Reader) Copy(ctx context.Context, file store.File, blobs Blobs, w io.Writer) error {
	left := file.Size
	for _, hash := range file.Blobs {
		piece, err := r.piece(ctx, file, hash, blobs)
		if err != nil {
			return err
		}
		left -= int64(len(piece))
		if left < 0 {
			return ErrDamaged
		}
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	if left != 0 {
		return ErrDamaged
	}
	return nil
}

func (r Reader) piece(ctx context.Context, file store.File, hash string, blobs Blobs) (_ []byte, err error) {
	if file.Pack == "" {
		return getBlob(ctx, hash, blobs)
	}
	pack, ok := r.packs.Get(file.Pack)
	if !ok {
		pack, err = getBlob(ctx, file.Pack, blobs)
		if err != nil {
			return nil, err
		}
		r.packs.Add(file.Pack, pack)
	}
	if file.Offset < 0 || file.Size < 0 || file.Size > int64(len(pack))-file.Offset {
		return nil, ErrDamaged
	}
	return pack[file.Offset:][:file.Size], nil
}

func getBlob(ctx context.Context, hash string, blobs Blobs) ([]byte, error) {
	data, err := blobs.Get(ctx, hash)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, storeError{err}
	}
	if err != nil || store.BlobHash(data) != hash {
		return nil, ErrDamaged
	}
	return data, nil
}
