package render

import (
	"bufio"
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
