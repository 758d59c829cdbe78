package plainjson

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/dormouse/dormouse/internal/text/phrase"
)

// htmlEscapes matches an escaped backslash too, so that what follows it is not read as an escape.
var htmlEscapes = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

// UnescapeHTML undoes what json.Marshal does inside a MarshalJSON method, which no encoder setting reaches.
func UnescapeHTML(text string) string { return htmlEscapes.Replace(text) }

// Write writes v as one indented document. Text stays as it is, but for control codes, which are
// escaped: JSON allows some raw, and a terminal would obey them.
func Write(w io.Writer, v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return write(w, data)
}

// WriteLine is [Write] on one line.
func WriteLine(w io.Writer, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return write(w, data)
}

// WriteLines writes each value on a line of its own.
func WriteLines[T any](w io.Writer, values []T) error {
	for _, v := range values {
		if err := WriteLine(w, v); err != nil {
			return err
		}
	}
	return nil
}

func write(w io.Writer, data []byte) error {
	out := bufio.NewWriter(w) // It keeps the first error for Flush.
	for _, r := range UnescapeHTML(string(data)) + "\n" {
		if r != '\n' && phrase.IsControl(r) {
			fmt.Fprintf(out, `\u%04x`, r)
		} else {
			_, _ = out.WriteRune(r)
		}
	}
	return out.Flush()
}
