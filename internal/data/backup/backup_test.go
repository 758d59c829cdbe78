package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/job/limits"
)

func anyStore(string) error { return nil }

// counter opens a database that holds one number.
func counter(t *testing.T, path string) *sql.DB {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	db, err := sql.Open("sqlite", path+"?_pragma=journal_mode(wal)&_pragma=synchronous(off)")
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	_, err = db.Exec("CREATE TABLE IF NOT EXISTS counter AS SELECT 0 AS n")
	require.NoError(t, err)
	return db
}

func source(dir string) Source {
	return Source{DataDir: dir, Temporal: true, Store: filepath.Join(dir, StoreFile)}
}

func TestTheStoreIsNeverBehindTheHistory(t *testing.T) {
	dir, archive := t.TempDir(), filepath.Join(t.TempDir(), "backup")
	inOrder := []*sql.DB{counter(t, filepath.Join(dir, StoreFile)), counter(t, filepath.Join(dir, TemporalFile))}
	counter(t, filepath.Join(dir, "kb", "café.db"))
	var (
		stop   atomic.Bool
		writer sync.WaitGroup
	)
	writer.Go(func() { // as an activity does: it commits, and then Temporal hears of it
		for i := 0; !stop.Load(); i++ {
			_, err := inOrder[i%2].Exec("UPDATE counter SET n = n + 1")
			assert.NoError(t, err)
		}
	})
	defer writer.Wait()
	defer stop.Store(true)

	for range 3 {
		_, err := Write(t.Context(), archive, source(dir))
		require.NoError(t, err)
		into := filepath.Join(t.TempDir(), "data")
		killed := filepath.Join(into, stagePrefix+"killed")
		require.NoError(t, os.MkdirAll(killed, 0o700))
		_, err = Restore(t.Context(), archive, into, anyStore)
		require.NoError(t, err)
		assert.NoDirExists(t, killed)
		var history, store int
		require.NoError(t, counter(t, filepath.Join(into, TemporalFile)).QueryRow("SELECT n FROM counter").Scan(&history))
		require.NoError(t, counter(t, filepath.Join(into, StoreFile)).QueryRow("SELECT n FROM counter").Scan(&store))
		assert.GreaterOrEqual(t, store, history)
		assert.FileExists(t, filepath.Join(into, "kb", "café.db"))
	}
	beside, err := os.ReadDir(filepath.Dir(archive))
	require.NoError(t, err)
	require.Len(t, beside, 1)
	info, err := beside[0].Info()
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode())
}

func TestNothingButABackupIsWrittenOver(t *testing.T) {
	dir, archive := t.TempDir(), filepath.Join(t.TempDir(), "backup")
	_, err := Write(t.Context(), archive, source(dir))
	assert.ErrorContains(t, err, "nothing to back up")

	counter(t, filepath.Join(dir, TemporalFile))
	_, err = Write(t.Context(), archive, source(dir))
	assert.ErrorContains(t, err, "there is no store", "histories alone are no backup")

	counter(t, filepath.Join(dir, StoreFile))
	_, err = Write(t.Context(), filepath.Join(dir, StoreFile), source(dir))
	assert.ErrorContains(t, err, "is not a backup")

	_, err = Write(t.Context(), archive, source(dir))
	require.NoError(t, err)
	_, err = Restore(t.Context(), archive, dir, anyStore)
	assert.ErrorContains(t, err, "is not empty")
}

// forge makes an archive of one file, which edit may spoil.
func forge(t *testing.T, content []byte, edit func(*Manifest, *tar.Header)) []byte {
	t.Helper()
	size := int64(len(content))
	m := Manifest{Format: format, Files: []File{{StoreFile, size, fmt.Sprintf("%x", sha256.Sum256(content))}}}
	header := tar.Header{Name: StoreFile, Size: size}
	edit(&m, &header)
	manifest, err := json.Marshal(m)
	require.NoError(t, err)
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	entries := tar.NewWriter(zipped)
	require.NoError(t, entries.WriteHeader(&tar.Header{Name: manifestName, Size: int64(len(manifest))}))
	_, _ = entries.Write(manifest)
	require.NoError(t, entries.WriteHeader(&header))
	_, _ = entries.Write(content) // A link takes none.
	require.NoError(t, errors.Join(entries.Close(), zipped.Close()))
	return archive.Bytes()
}

func TestAnUnsoundArchiveRestoresNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), StoreFile)
	require.NoError(t, counter(t, path).Close())
	db, err := os.ReadFile(path)
	require.NoError(t, err)
	asItIs := func(*Manifest, *tar.Header) {}
	sound := forge(t, db, asItIs)

	for name, test := range map[string]struct {
		archive []byte
		want    string
	}{
		"empty":                   {nil, "not a backup"},
		"cut in half":             {sound[:len(sound)/2], "cut short"},
		"short of its last byte":  {sound[:len(sound)-1], "cut short"},
		"of a newer format":       {forge(t, db, func(m *Manifest, _ *tar.Header) { m.Format++ }), "upgrade dormouse"},
		"with a wrong checksum":   {forge(t, db, func(m *Manifest, _ *tar.Header) { m.Files[0].SHA256 = "0" }), "checksum"},
		"larger than it says":     {forge(t, db, func(m *Manifest, _ *tar.Header) { m.Files[0].Size = 1 }), "not as the manifest says"},
		"larger than the disk":    {forge(t, db, func(m *Manifest, _ *tar.Header) { m.Files[0].Size = maxFileBytes }), "free some"},
		"with a link":             {forge(t, nil, func(_ *Manifest, h *tar.Header) { h.Typeflag, h.Linkname = tar.TypeSymlink, ".." }), "not as the manifest says"},
		"with a path that leaves": {forge(t, db, func(m *Manifest, h *tar.Header) { m.Files[0].Name, h.Name = "../store.db", "../store.db" }), "no backup holds"},
		"with no database":        {forge(t, bytes.Repeat([]byte("text"), 1000), asItIs), "not a database"},
		"with a store refused":    {sound, "too new"},
	} {
		t.Run(name, func(t *testing.T) {
			archive, parent := filepath.Join(t.TempDir(), "backup"), t.TempDir()
			require.NoError(t, os.WriteFile(archive, test.archive, 0o600))
			_, err := Restore(t.Context(), archive, filepath.Join(parent, "data"), func(string) error { return errors.New("too new") })
			assert.ErrorIs(t, err, limits.ErrInvalid)
			assert.ErrorContains(t, err, test.want)
			left, _ := filepath.Glob(filepath.Join(parent, "*", "*"))
			assert.Empty(t, left)
			assert.NoFileExists(t, filepath.Join(parent, StoreFile))
		})
	}
}
