// Package export turns finished sessions and ReAct runs into training data. It only reads, and holds
// one transcript, or one page of runs, at a time.
package export

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/store"
)

// Format is the shape of a record.
type Format string

// The formats.
const (
	Chat   Format = "chat"   // OpenAI's for fine-tuning
	Replay Format = "replay" // a ReAct trajectory
)

// Reason is why something was left out.
type Reason string

// The reasons.
const (
	Open       Reason = "open"
	Incomplete Reason = "incomplete"
	Pruned     Reason = "pruned" // its first steps are gone
	Evaluation Reason = "evaluation"
	Empty      Reason = "empty" // the model never replied
)

const pageSize = 100

// Sessions reads sessions as package starter does, which corrects the status of a turn that was terminated.
type Sessions interface {
	Session(ctx context.Context, session string) (store.Session, error)
	Sessions(ctx context.Context) ([]store.Session, error)
	Events(ctx context.Context, session string, after int64) iter.Seq2[store.Event, error]
}

// Options say what is exported, and how.
type Options struct {
	Format Format
	// Reasoning keeps what the model thought before it wrote.
	Reasoning bool
	// Incomplete adds what ended without an answer or has been pruned, and Evals what an evaluation ran.
	Incomplete, Evals bool
}

// Exporter hands records to Emit, each a value to be written as JSON.
type Exporter struct {
	Options
	Sessions Sessions
	Runs     store.Trajectories
	Emit     func(record any) error
}

// Tally is what an export did.
type Tally struct {
	Records int `json:"records"`
	// Sessions and Runs count those that gave a record.
	Sessions int            `json:"sessions"`
	Runs     int            `json:"react_runs"`
	LeftOut  map[Reason]int `json:"left_out"`
	// Pictures counts the pictures and PDFs that a model was shown, and that the records lack.
	Pictures int `json:"pictures_left_out,omitempty"`
	// Pruned counts the sessions whose records have a summary in place of their pruned steps.
	Pruned int `json:"pruned,omitempty"`
}

// RefusalError is why a name cannot be exported.
type RefusalError struct {
	Name string
	// Reason is [Open] or [Empty], or "" if nothing has the name.
	Reason Reason
}

func (r *RefusalError) Error() string {
	name := phrase.Quote(r.Name)
	switch r.Reason {
	case Open:
		return fmt.Sprintf("%s is still open, and only what has ended is exported: `dormouse show %[1]s` says where it stands", name)
	case Empty:
		return name + " has no reply from its model, so there is nothing to learn from: leave it out"
	}
	return fmt.Sprintf("there is no session or ReAct run %s: `dormouse ls` and `dormouse ls --react` list them", name)
}

// Unwrap marks the name as bad input.
func (r *RefusalError) Unwrap() error { return limits.ErrInvalid }

// outcome is what came of one session or run. A session may give records and leave others out.
type outcome struct {
	records []any
	leftOut []Reason
	isRun   bool
	// pictures counts those that the records lack.
	pictures int
	pruned   bool
}

func leftOut(reason Reason) outcome { return outcome{leftOut: []Reason{reason}} }

// Named exports these sessions or runs, however they ended and whatever they were for. If one cannot
// be exported, it returns a [*RefusalError] and emits none.
func (e Exporter) Named(ctx context.Context, names []string) (Tally, error) {
	e.Incomplete, e.Evals = true, true
	tally := Tally{LeftOut: map[Reason]int{}}
	for _, emitting := range []bool{false, true} { // Reading twice keeps memory flat.
		for _, name := range names {
			o, err := e.find(ctx, name)
			if err == nil && emitting {
				err = e.emit(o, &tally)
			}
			if err != nil {
				return tally, err
			}
		}
	}
	return tally, nil
}

func (e Exporter) find(ctx context.Context, name string) (o outcome, _ error) {
	row, err := e.Sessions.Session(ctx, name)
	if err == nil {
		o, err = e.session(ctx, row)
	} else if errors.Is(err, store.ErrNotFound) {
		var run store.Trajectory
		run, err = e.Runs.Trajectory(ctx, name)
		if err == nil {
			o = e.run(run)
		}
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return o, &RefusalError{Name: name}
	case err == nil && len(o.records) == 0:
		return o, &RefusalError{name, o.leftOut[0]}
	}
	return o, err
}

// All exports the sessions, in order of name, and then the runs, in order of id.
func (e Exporter) All(ctx context.Context) (Tally, error) {
	tally := Tally{LeftOut: map[Reason]int{}}
	if err := e.allSessions(ctx, &tally); err != nil {
		return tally, err
	}
	for run, err := range Runs(ctx, e.Runs) {
		if err == nil {
			err = e.emit(e.run(run), &tally)
		}
		if err != nil {
			return tally, err
		}
	}
	return tally, nil
}

func (e Exporter) emit(o outcome, tally *Tally) error {
	for _, reason := range o.leftOut {
		tally.LeftOut[reason]++
	}
	for _, record := range o.records {
		if err := e.Emit(record); err != nil {
			return err
		}
		tally.Records++
	}
	tally.Pictures += o.pictures
	if o.pruned {
		tally.Pruned++
	}
	switch {
	case len(o.records) == 0:
	case o.isRun:
		tally.Runs++
	default:
		tally.Sessions++
	}
	return nil
}

// Write exports the named sessions and runs, or with no names all of them, to w in place of Emit. It writes
// a line of JSON for each record, or with asList makes them one document.
func (e Exporter) Write(ctx context.Context, w io.Writer, names []string, asList bool) (tally Tally, err error) {
	separator := "["
	e.Emit = func(record any) error {
		if asList {
			if _, err := io.WriteString(w, separator); err != nil {
				return err
			}
			separator = ","
		}
		return plainjson.WriteLine(w, record)
	}
	if len(names) == 0 {
		tally, err = e.All(ctx)
	} else {
		tally, err = e.Named(ctx, names)
	}
	switch {
	case err != nil || !asList:
	case tally.Records == 0:
		_, err = fmt.Fprintln(w, "[]")
	default:
		_, err = fmt.Fprintln(w, "]")
	}
	return tally, err
}
