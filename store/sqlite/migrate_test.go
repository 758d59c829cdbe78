package sqlite

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// openWith opens the store as a later dormouse would, which has more migrations.
func openWith(t *testing.T, path string, more ...string) (*Store, error) {
	t.Helper()
	migrations, err := readMigrations()
	require.NoError(t, err)
	s, err := open(t.Context(), path, append(migrations, more...))
	if err == nil {
		t.Cleanup(func() { assert.NoError(t, s.Close()) })
	}
	return s, err
}

const addPets = `CREATE TABLE pets (name TEXT); INSERT INTO pets SELECT session FROM sessions`

func TestAnOlderFormatIsMigratedOnce(t *testing.T) {
	t.Parallel()
	path := newStorePath(t)
	require.NoError(t, claim(t.Context(), mustOpen(t, path), "alice"))
	for range 2 {
		s, err := openWith(t, path, addPets)
		require.NoError(t, err)
		pets, err := read(t.Context(), s, func(c *conn) ([]string, error) { return collect(c, scanText, `SELECT name FROM pets`) })
		require.NoError(t, err)
		assert.Equal(t, []string{"alice"}, pets)
	}
}

func TestAFailedMigrationLeavesTheOldFormatWhole(t *testing.T) {
	t.Parallel()
	path := newStorePath(t)
	old := mustOpen(t, path)
	require.NoError(t, claim(t.Context(), old, "alice"))

	_, err := openWith(t, path, addPets, `DELETE FROM sessions; SELECT * FROM missing`)
	assert.ErrorContains(t, err, fmt.Sprint("migrate to format ", old.format+2))

	_, err = mustOpen(t, path).Session(t.Context(), "alice")
	assert.NoError(t, err)
	_, err = openWith(t, path, addPets)
	assert.NoError(t, err, "the migration before the failed one was undone too")
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	path := newStorePath(t)
	running := mustOpen(t, path)
	_, err := openWith(t, path, addPets)
	require.NoError(t, err)

	want := fmt.Sprintf("store %s: it has format %d, and this dormouse knows formats up to %d: upgrade dormouse",
		path, running.format+1, running.format)
	_, err = Open(t.Context(), path)
	assert.EqualError(t, err, want)
	assert.EqualError(t, claim(t.Context(), running, "alice"), want, "a store that was open already stops writing")
}

func TestAnotherKindOfFileIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	database := func(script string) func(*testing.T, string) {
		return func(t *testing.T, path string) { require.NoError(t, outsider(t, path, script).Close()) }
	}
	for name, write := range map[string]func(*testing.T, string){
		"a database":          database("CREATE TABLE sessions (name)"),
		"a versioned one":     database("PRAGMA user_version = 1"),
		"another application": database("PRAGMA application_id = 7"),
		"text": func(t *testing.T, path string) {
			require.NoError(t, os.WriteFile(path, []byte("Dear diary,\n"), 0o600))
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			write(t, path)
			before, err := os.ReadFile(path)
			require.NoError(t, err)

			_, err = Open(t.Context(), path)
			assert.ErrorContains(t, err, path)
			assert.ErrorContains(t, err, "not a dormouse store: move it away")
			after, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.Equal(t, before, after)
		})
	}
}

// creations is how many stores are raced for.
var creations = 10

func TestManyMayCreateOneStoreAtOnce(t *testing.T) {
	t.Parallel()
	const openers = 8
	for range creations {
		path := newPath(t)
		var wg sync.WaitGroup
		for i := range openers {
			wg.Go(func() {
				if s, err := Open(t.Context(), path); assert.NoError(t, err) {
					assert.NoError(t, errors.Join(claim(t.Context(), s, strconv.Itoa(i)), s.Close()))
				}
			})
		}
		wg.Wait()
		sessions, err := mustOpen(t, path).Sessions(t.Context())
		require.NoError(t, err)
		assert.Len(t, sessions, openers)
	}
}
