package render

import (
	"fmt"
	"io"
	"strings"

	"github.com/dormouse/dormouse/internal/data/backup"
	"github.com/dormouse/dormouse/internal/data/export"
	"github.com/dormouse/dormouse/internal/data/retention"
	"github.com/dormouse/dormouse/internal/text/phrase"
)

// maxNamed is how many files [FirstLines] names.
const maxNamed = 20

// FirstLines returns the first few of some lines about files, each made safe, and then a count of the rest.
func FirstLines(lines []string) (first []string) {
	for i, line := range lines {
		if i == maxNamed && len(lines) > i+1 {
			return append(first, fmt.Sprintf("%d more", len(lines)-i))
		}
		first = append(first, Line(line, 0))
	}
	return first
}

// Exported notes what an export wrote, and what it left out.
func Exported(w io.Writer, tally export.Tally) {
	Note(w, "wrote %s, from %s and %s", phrase.Count(tally.Records, "record"), phrase.Count(tally.Sessions, "session"), phrase.Count(tally.Runs, "ReAct run"))
	var reasons []string
	add := func(count int, what string) {
		if count > 0 {
			reasons = append(reasons, fmt.Sprint(count, " ", what))
		}
	}
	add(tally.LeftOut[export.Open], "still open")
	add(tally.LeftOut[export.Incomplete], "unfinished or with no answer (--incomplete adds them)")
	add(tally.LeftOut[export.Evaluation], "from an evaluation (--evals adds them)")
	add(tally.LeftOut[export.Empty], "with no reply from the model")
	add(tally.Pictures, "of the pictures and PDFs that a model saw (a record holds only text)")
	if len(reasons) > 0 {
		Note(w, "left out %s", strings.Join(reasons, ", "))
	}
}

// Pruned returns a line for each thing that a prune deleted, and a last one that counts them.
func Pruned(r retention.Report, dryRun bool) string {
	var lines, counts []string
	add := func(noun string, names []string) {
		for _, name := range names {
			lines = append(lines, noun+" "+phrase.Quote(name))
		}
		counts = append(counts, phrase.Count(len(names), noun))
	}
	add("session", r.Sessions)
	add("run", r.Runs)
	add("ReAct run", r.Trajectories)
	add("leftover", r.Leftovers)
	add("workspace", r.Workspaces)
	verb := "pruned "
	if dryRun {
		verb = "would prune "
	}
	return strings.Join(append(lines, verb+strings.Join(counts, ", ")), "\n")
}

// Archived names the files of a backup.
func Archived(m backup.Manifest) string {
	names := make([]string, len(m.Files))
	for i, file := range m.Files {
		names[i] = file.Name
	}
	return strings.Join(names, ", ")
}
