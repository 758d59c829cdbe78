package render

import (
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"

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
	add(tally.LeftOut[export.Pruned], "whose first steps were pruned (--incomplete adds them)")
	add(tally.Pruned, "of the sessions' beginnings, which were pruned (a record has the model's summary in their place)")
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
	return strings.Join(append(lines, prunedVerb(dryRun)+strings.Join(counts, ", ")), "\n")
}

// PrunedTranscripts returns a line for each transcript that a prune has shortened, and a last one that sums them up.
func PrunedTranscripts(r retention.TranscriptReport, dryRun bool) string {
	var (
		lines         []string
		events, bytes int64
	)
	for _, t := range r.Transcripts {
		lines = append(lines, fmt.Sprintf("session %s: %s, %s", phrase.Quote(t.Session), phrase.Count(int(t.Events), "event"), humanize.Bytes(uint64(t.Bytes))))
		events += t.Events
		bytes += t.Bytes
	}
	total := fmt.Sprintf("%s of %s, %s", phrase.Count(int(events), "event"), phrase.Count(len(r.Transcripts), "session"), humanize.Bytes(uint64(bytes)))
	return strings.Join(append(lines, prunedVerb(dryRun)+total), "\n")
}

func prunedVerb(dryRun bool) string {
	if dryRun {
		return "would prune "
	}
	return "pruned "
}

// Uncompacted says why nothing could be pruned of some sessions.
func Uncompacted(w io.Writer, sessions []string) {
	if len(sessions) > 0 {
		Note(w, "the model still reads every step of %s, so none can go: give it a smaller context_window under models in the config file, "+
			"and the old steps are summarised at the next one", names(sessions, 0, namesShown))
	}
}

func prunedNote(through int64) string {
	return fmt.Sprintf("the session's earlier events, up to seq %d, have been pruned", through)
}

// Archived names the files of a backup.
func Archived(m backup.Manifest) string {
	names := make([]string, len(m.Files))
	for i, file := range m.Files {
		names[i] = file.Name
	}
	return strings.Join(names, ", ")
}
