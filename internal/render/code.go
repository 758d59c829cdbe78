package render

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/dormouse/dormouse/store"
)

// codeOf returns a call's Python, if it is a well-formed call of the one tool.
func codeOf(call store.ToolCall) (string, bool) {
	var arguments map[string]any
	if call.Name != "python" || json.Unmarshal([]byte(call.Arguments), &arguments) != nil {
		return "", false
	}
	code, ok := arguments["code"].(string)
	return code, ok
}

var codeOpening = regexp.MustCompile(`^\s*\{\s*"code"\s*:\s*"`)

// codeReader takes whole lines of code out of arguments that are still arriving. It reads only the
// usual shape, {"code": "…. Any other is shown once it is whole.
type codeReader struct {
	code strings.Builder
	// Offsets into the arguments: of the line that is not whole yet, and of the next byte to look
	// at. They are 0 until the string has opened.
	line, next int
	done       bool
}

// read takes all the arguments so far, and returns all the code so far.
func (r *codeReader) read(arguments string) string {
	if r.line == 0 {
		r.line = len(codeOpening.FindString(arguments))
		r.next = r.line
	}
	for r.line > 0 && !r.done && r.next < len(arguments) {
		switch rest := arguments[r.next:]; {
		case rest == `\`:
			return r.code.String()
		case rest[0] == '"':
			r.decodeLine(arguments)
			r.done = true
		case rest[0] == '\\':
			if r.next += 2; rest[1] == 'n' {
				r.decodeLine(arguments)
			}
		default:
			r.next++
		}
	}
	return r.code.String()
}

func (r *codeReader) decodeLine(arguments string) {
	var line string
	r.done = json.Unmarshal([]byte(`"`+arguments[r.line:r.next]+`"`), &line) != nil
	r.code.WriteString(line)
	r.line = r.next
}
