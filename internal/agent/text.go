package agent

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

// clip keeps the start and end of a text that is over limit, cut between characters.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	end, start := limit/2, len(text)-limit/2
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	for start < len(text) && !utf8.RuneStart(text[start]) {
		start++
	}
	return fmt.Sprintf("%s\n[truncated %d bytes]\n%s", text[:end], start-end, text[start:])
}

// firstLine is enough of a cell for the model to know it by.
func firstLine(code string) string {
	const width = 60
	code = strings.TrimSpace(code)
	line, _, _ := strings.Cut(code, "\n")
	if line = fmt.Sprintf("%.*s", width, line); line != code {
		line += " …"
	}
	return line
}

// list joins the first few items, and counts the rest.
func list(items []string) string {
	const most = 50
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
}

func instant(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// elapsed writes three significant digits or so. It rounds down, so that no value spills into the
// next form as "1000ms" or "60.0s".
func elapsed(d time.Duration) string {
	switch {
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < 10*time.Second:
		return fmt.Sprintf("%.2fs", d.Truncate(10*time.Millisecond).Seconds())
	case d < time.Minute:
		return fmt.Sprintf("%.1fs", d.Truncate(100*time.Millisecond).Seconds())
	default:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	}
}

// encode is for this package's own values, all of which JSON can hold.
func encode(value any) json.RawMessage {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return bytes.TrimSpace(buffer.Bytes())
}
