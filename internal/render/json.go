package render

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

// unescapeHTML undoes what json.Marshal does inside a MarshalJSON method, which no encoder setting
// reaches. An escaped backslash is matched too, so that what follows it is not read as an escape.
var unescapeHTML = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

// JSON writes v as one indented document. Text stays as it is, but for control codes, which are
// escaped: JSON allows some raw, and a terminal would obey them.
func JSON(w io.Writer, v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return writeJSON(w, data)
}

// JSONLine is [JSON] on one line.
func JSONLine(w io.Writer, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return writeJSON(w, data)
}

// Value writes a JSON string as its text, and any other value as a line of JSON.
func Value(w io.Writer, value json.RawMessage) error {
	var text string
	if !bytes.HasPrefix(value, []byte(`"`)) || json.Unmarshal(value, &text) != nil {
		return JSONLine(w, value)
	}
	_, err := fmt.Fprintln(w, strings.TrimSuffix(Clean(text), "\n"))
	return err
}

func writeJSON(w io.Writer, data []byte) error {
	out := bufio.NewWriter(w) // It keeps the first error for Flush.
	for _, r := range unescapeHTML.Replace(string(data)) + "\n" {
		if r != '\n' && isControl(r) {
			fmt.Fprintf(out, `\u%04x`, r)
		} else {
			_, _ = out.WriteRune(r)
		}
	}
	return out.Flush()
}
