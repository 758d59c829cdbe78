package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/clipperhouse/displaywidth"

	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/internal/text/plainjson"
)

// Clean makes any text safe to print. It keeps newlines and tabs, and reads CR LF as a newline.
// Every other control code, and invalid UTF-8, becomes a visible mark such as ␛ or �.
func Clean(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t' || !phrase.IsControl(r):
			return r
		case r < ' ':
			return '␀' + r
		}
		return utf8.RuneError
	}, strings.ReplaceAll(s, "\r\n", "\n"))
}

var flatten = strings.NewReplacer("\n", " ", "\t", " ")

// Line makes any text one safe line of at most width columns, which ends in "…" if it was cut.
// A width of 0 cuts nothing.
func Line(s string, width int) string {
	s = flatten.Replace(strings.Trim(Clean(s), "\n"))
	if width <= 0 {
		return s
	}
	return displaywidth.TruncateString(s, width, "…")
}

// stablePrefix returns how much of a growing text [Clean] will treat the same whatever comes next:
// all but a final CR, or a character whose last bytes are still to come.
func stablePrefix(s string) int {
	for i := len(s) - 1; i >= max(0, len(s)-utf8.UTFMax); i-- {
		if utf8.RuneStart(s[i]) {
			if s[i:] == "\r" || !utf8.FullRuneInString(s[i:]) {
				return i
			}
			break
		}
	}
	return len(s)
}

// JSON writes v as one indented document, with control codes escaped.
func JSON(w io.Writer, v any) error { return plainjson.Write(w, v) }

// JSONLine is [JSON] on one line.
func JSONLine(w io.Writer, v any) error { return plainjson.WriteLine(w, v) }

// Value writes a JSON string as its text, and any other value as a line of JSON.
func Value(w io.Writer, value json.RawMessage) error {
	var text string
	if !bytes.HasPrefix(value, []byte(`"`)) || json.Unmarshal(value, &text) != nil {
		return JSONLine(w, value)
	}
	_, err := fmt.Fprintln(w, strings.TrimSuffix(Clean(text), "\n"))
	return err
}

// NewCleaner returns a writer that passes text on to w as [Clean] would. Close writes the last of it.
func NewCleaner(w io.Writer) io.WriteCloser { return &cleaner{w: w} }

type cleaner struct {
	w       io.Writer
	pending string
}

func (c *cleaner) Write(p []byte) (int, error) {
	text := c.pending + string(p)
	n := stablePrefix(text)
	c.pending = text[n:]
	if _, err := io.WriteString(c.w, Clean(text[:n])); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *cleaner) Close() error {
	_, err := io.WriteString(c.w, Clean(c.pending))
	c.pending = ""
	return err
}
