package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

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
