package workspace

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/dormouse/dormouse/store"
)

// A long list of files is stored in pages, each a blob. The paths alone decide where a page ends, so a file that
// changes, comes or goes changes only its own page, and snapshots share the others.
const (
	// pageFiles is how many files a page has on average. A list that is no longer needs no pages.
	pageFiles    = 256
	maxPageFiles = 8 * pageFiles
	maxPageBytes = 64 << 20
	// cachedPages makes about 100 MB at most, however many sessions a worker has.
	cachedPages = 1024
)

// decodedPages has, by hash, the pages last used, so that a step does not parse the whole list again.
var decodedPages, _ = lru.New[string, []store.File](cachedPages) // It fails only for a size below 1.

// lostPage is the line of [store.Workspace.LeftOut] for the files of a page that cannot be read.
const lostPage = "some files (their list is missing from the store, or damaged)"

// Load returns w with all its files in Files. If the store has lost some of the list, Load returns the rest, with a
// line in LeftOut, and [ErrDamaged].
func Load(ctx context.Context, w store.Workspace, blobs Blobs) (store.Workspace, error) {
	if len(w.Pages) == 0 {
		return w, nil
	}
	var pages [][]store.File
	var damage error
	for _, hash := range w.Pages {
		page, err := loadPage(ctx, hash, blobs)
		if errors.Is(err, ErrDamaged) {
			damage = err
		} else if err != nil {
			return store.Workspace{}, err
		}
		pages = append(pages, page)
	}
	loaded := store.Workspace{Seq: w.Seq, Files: slices.Concat(pages...), LeftOut: w.LeftOut}
	if damage != nil {
		loaded.LeftOut = append([]string{lostPage}, w.LeftOut...)
	}
	return loaded, damage
}

// Salvage is [Load] for a caller that goes on with what is left of a damaged list.
func Salvage(ctx context.Context, w store.Workspace, blobs Blobs) (store.Workspace, error) {
	loaded, err := Load(ctx, w, blobs)
	if errors.Is(err, ErrDamaged) {
		return loaded, nil
	}
	return loaded, err
}

func loadPage(ctx context.Context, hash string, blobs Blobs) ([]store.File, error) {
	if page, ok := decodedPages.Get(hash); ok {
		return page, nil
	}
	data, err := getBlob(ctx, hash, blobs)
	if err != nil {
		return nil, err
	}
	var page []store.File
	text, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil || json.NewDecoder(io.LimitReader(text, maxPageBytes)).Decode(&page) != nil || len(page) == 0 {
		return nil, ErrDamaged
	}
	decodedPages.Add(hash, page)
	return page, nil
}

// list returns sorted files as a store keeps them. It encodes no page again that is among the earlier ones.
func list(ctx context.Context, files []store.File, earlier []string, blobs Blobs) (store.Workspace, error) {
	if len(files) <= pageFiles {
		return store.Workspace{Files: files}, nil
	}
	byFirstPath := map[string]string{}
	for _, hash := range earlier {
		if page, ok := decodedPages.Peek(hash); ok && blobs.Has(hash) {
			byFirstPath[page[0].Path] = hash
		}
	}
	w := store.Workspace{Blobs: BlobsOf(store.Workspace{Files: files})}
	for len(files) > 0 {
		page := files[:pageLength(files)]
		files = files[len(page):]
		hash := byFirstPath[page[0].Path]
		if before, _ := decodedPages.Peek(hash); !slices.EqualFunc(page, before, sameRecord) {
			var err error
			hash, err = putPage(ctx, page, blobs)
			if err != nil {
				return store.Workspace{}, err
			}
		}
		w.Pages = append(w.Pages, hash)
	}
	return w, nil
}

// BlobsOf returns the blobs that a workspace needs, in order.
func BlobsOf(w store.Workspace) []string {
	return slices.Sorted(maps.Keys(store.Snapshot{Workspace: w}.Blobs()))
}

func pageLength(files []store.File) int {
	files = files[:min(len(files), maxPageFiles)]
	for i := range files {
		if crc32.ChecksumIEEE([]byte(files[i].Path))%pageFiles == 0 {
			return i + 1
		}
	}
	return len(files)
}

func sameRecord(a, b store.File) bool {
	return sameStat(a, b) && SameContent(a, b) && a.Stamp == b.Stamp && a.Written == b.Written && a.Pack == b.Pack && a.Offset == b.Offset
}

func putPage(ctx context.Context, page []store.File, blobs Blobs) (string, error) {
	var data bytes.Buffer
	text, _ := gzip.NewWriterLevel(&data, gzip.BestSpeed) // The level is valid.
	if err := errors.Join(json.NewEncoder(text).Encode(page), text.Close()); err != nil {
		return "", err
	}
	hash, err := blobs.Put(ctx, data.Bytes())
	if err != nil {
		return "", storeError{err}
	}
	decodedPages.Add(hash, slices.Clone(page)) // A part of the whole list would keep all of that in memory.
	return hash, nil
}
