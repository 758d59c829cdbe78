package sqlite

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheFileShrinksByWhatWasDeleted(t *testing.T) {
	t.Parallel()
	const size = 10 << 20 // More than Tidy frees in one step.
	for name, setUp := range map[string]string{"a new file": "", "an older release's file": "PRAGMA auto_vacuum = NONE; VACUUM"} {
		t.Run(name, func(t *testing.T) {
			path, ctx := newStorePath(t), t.Context()
			s := mustOpen(t, path)
			if setUp != "" {
				require.NoError(t, s.use(ctx, s.writer, func(c *conn) error { return c.script(setUp) }))
				require.NoError(t, s.Vacuum(ctx))
			}
			kept, err := s.PutBlob(ctx, "kept", []byte("data"))
			require.NoError(t, err)
			_, err = s.PutBlob(ctx, "large", make([]byte, size))
			require.NoError(t, err)
			require.NoError(t, s.DeleteSession(ctx, "large"))

			require.NoError(t, s.Tidy(ctx, time.Now()))
			for _, file := range []string{path, path + "-wal"} {
				info, err := os.Stat(file)
				require.NoError(t, err)
				assert.Less(t, info.Size(), int64(size/10), file)
			}
			data, err := s.Blob(ctx, "kept", kept)
			require.NoError(t, err)
			assert.Equal(t, "data", string(data))
		})
	}
}
