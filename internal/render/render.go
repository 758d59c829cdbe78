// Package render turns sessions and results into text for a person. It is the one place where
// text from a model, a cell or a session's name meets a terminal, and it lets none of that through
// as control codes. It only writes: it never reads the store, and never queries the terminal.
package render

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/term"
)

// IsTerminal reports whether w is a terminal.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Note writes one dim line of progress. Line breaks in it become spaces.
func Note(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, paletteFor(w).paint(dim, Line(fmt.Sprintf(format, args...), 0)))
}

// columns returns the width of a terminal, or 0 for anything else.
func columns(w io.Writer) int {
	file, ok := w.(*os.File)
	if !ok {
		return 0
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return width
}

// style is the parameters of an SGR sequence. Only the terminal's own named colours are used, so
// its theme decides what reads well, and there is no need to ask for its background.
type style string

const (
	plain   style = ""
	bold    style = "1"
	dim     style = "2"
	red     style = "31"
	green   style = "32"
	yellow  style = "33"
	blue    style = "34"
	magenta style = "35"
	cyan    style = "36"
)

// palette applies styles, if its writer takes them.
type palette struct{ colour bool }

func paletteFor(w io.Writer) palette {
	return palette{colour: IsTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

func (p palette) paint(s style, text string) string {
	if !p.colour || s == plain || text == "" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}
