package worker

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// FileFinalizer writes each run to dir/ID.json, whole or not at all, after each task and at the
// end. The id is escaped as in a URL's path. Such a file is a chain file, and can be run again.
func FileFinalizer(dir string) Finalizer { return fileFinalizer{dir} }

type fileFinalizer struct{ dir string }

func (f fileFinalizer) FinalizeTask(ctx context.Context, run api.Chain, _ api.Task) error {
	return f.FinalizeChain(ctx, run)
}

func (f fileFinalizer) FinalizeChain(_ context.Context, run api.Chain) error {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(f.dir, ".partial-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	encoder := json.NewEncoder(file)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := errors.Join(encoder.Encode(run), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(f.dir, fileName(run.ID)))
}

// fileName stays under the 255 bytes that file systems allow.
func fileName(id string) string {
	name := url.PathEscape(id)
	if len(name) > 240 {
		name = name[:200] + "-" + store.BlobHash([]byte(id))[:16]
	}
	return name + ".json"
}
