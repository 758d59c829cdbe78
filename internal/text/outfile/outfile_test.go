package outfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func writing(text string, failure error) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return errors.Join(err, failure)
	}
}

func TestAFileIsReplacedWholeOrNotAtAll(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("target", []byte("old"), 0o600))
	require.NoError(t, os.Symlink("target", "link"))
	holds := func(want string) {
		t.Helper()
		data, err := Path("target").Contents()
		require.NoError(t, err)
		assert.Equal(t, want, string(data))
	}

	require.ErrorIs(t, Path("link").Write(writing("half", io.ErrUnexpectedEOF)), io.ErrUnexpectedEOF)
	holds("old")
	require.NoError(t, Path("link").Write(writing("new", nil)))
	holds("new")

	info, err := os.Stat("target")
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	left, err := filepath.Glob("*")
	require.NoError(t, err)
	assert.Equal(t, []string{"link", "target"}, left)
}

func TestCheckRefusesWhatCannotBeWrittenOrIsAnInput(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("rows.csv", nil, 0o600))
	for path, want := range map[Path]string{".": "is a folder", "./rows.csv": "is an input", "absent/out": "in a folder that exists"} {
		assert.ErrorContains(t, path.Check("rows.csv"), want)
	}
	for _, path := range []Path{"", Stdout, "new", os.DevNull} {
		assert.NoError(t, path.Check("rows.csv", os.DevNull), path)
	}
	assert.NoFileExists(t, "new")
}

func TestSetAsideReplacesNoEarlierCopy(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("out", nil, 0o600))
	for _, want := range []string{"out.1", "out.2"} {
		aside, err := Path("out").SetAside()
		require.NoError(t, err)
		assert.Equal(t, want, aside)
	}
}
