package agent

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/text/plainjson"
)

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
	data, err := plainjson.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
