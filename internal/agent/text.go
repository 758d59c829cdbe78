package agent

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/internal/text/plainjson"
)

// firstLine returns enough of a cell for the model to recognise it.
func firstLine(code string) string {
	const width = 60
	code = strings.TrimSpace(code)
	line, _, _ := strings.Cut(code, "\n")
	line = fmt.Sprintf("%.*s", width, line)
	if line != code {
		line += " …"
	}
	return line
}

// oneLine clips a text, and takes out its line breaks.
func oneLine(text string, limit int) string {
	return strings.ReplaceAll(job.Clip(text, limit), "\n", " ")
}

// paragraphs joins the texts that are not blank.
func paragraphs(texts ...string) string {
	for i := range texts {
		texts[i] = strings.TrimSpace(texts[i])
	}
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}

// list joins the first few items, and counts the rest.
func list(items []string) string { return phrase.List(items, 50) }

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
