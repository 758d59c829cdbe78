package render

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/tools/knowledge"
)

// Bases writes a table of knowledge bases.
func Bases(w io.Writer, bases []knowledge.Base) {
	rows := [][]entry{heading("KB", "RECORDS", "SIZE", "FROM")}
	for _, base := range bases {
		from := phrase.Count(len(base.Files), "file")
		if len(base.Files) == 1 {
			from = Line(base.Files[0], 0)
		}
		if base.Temporary {
			from += " (temporary)"
		}
		size := humanize.Bytes(uint64(base.Bytes))
		rows = append(rows, []entry{{Line(base.Name, 0), bold}, {humanize.Comma(int64(base.Records)), plain}, {size, plain}, {from, plain}})
	}
	writeTable(w, rows)
}

// Added writes a line on what an addition did to a knowledge base.
func Added(w io.Writer, base string, added knowledge.Added) {
	var parts []string
	if added.Files > 0 {
		parts = append(parts, "added "+phrase.Count(added.Records, "record")+" from "+phrase.Count(added.Files, "file"))
	}
	if added.Dropped > 0 {
		parts = append(parts, "dropped "+phrase.Count(added.Dropped, "old record"))
	}
	if added.Unchanged > 0 {
		parts = append(parts, "had "+phrase.Count(added.Unchanged, "file")+" already")
	}
	fmt.Fprintf(w, "%s: %s has %s\n", strings.Join(parts, ", "), phrase.Quote(base), phrase.Count(added.Total, "record"))
}

// Skipped writes a note for each reason that files were left out, which names the first few.
func Skipped(w io.Writer, skipped []knowledge.Skip) {
	const named = 3
	paths := map[string][]string{}
	for _, skip := range skipped {
		paths[skip.Reason] = append(paths[skip.Reason], phrase.Quote(skip.Path))
	}
	for _, reason := range slices.Sorted(maps.Keys(paths)) {
		names := paths[reason]
		if len(names) > named {
			names = append(names[:named:named], "…")
		}
		Note(w, "skipped %d %s: %s", len(paths[reason]), reason, strings.Join(names, ", "))
	}
}
