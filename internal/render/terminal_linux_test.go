package render

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// openTerminal returns a new pseudo-terminal of that width.
func openTerminal(t *testing.T, width uint16) *os.File {
	t.Helper()
	control, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { control.Close() })
	fd := int(control.Fd())
	require.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	require.NoError(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: width}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { terminal.Close() })
	return terminal
}

func TestColourAndWrappingAreOnlyForATerminal(t *testing.T) {
	terminal := openTerminal(t, 72)
	file, err := os.Create(t.TempDir() + "/log")
	require.NoError(t, err)
	defer file.Close()

	for _, test := range []struct {
		name          string
		w             *os.File
		term, noColor string
		colour        bool
		columns       int
	}{
		{"a terminal", terminal, "xterm", "", true, 72},
		{"NO_COLOR", terminal, "xterm", "1", false, 72},
		{"a dumb terminal", terminal, "dumb", "", false, 72},
		{"a file", file, "xterm", "", false, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Setenv("TERM", test.term)
			t.Setenv("NO_COLOR", test.noColor)
			page := NewStream(test.w).page
			assert.Equal(t, test.colour, page.colour)
			assert.Equal(t, test.columns, page.columns())
			assert.Equal(t, test.w == terminal, IsTerminal(test.w))
		})
	}
}
