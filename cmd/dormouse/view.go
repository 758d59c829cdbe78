package main

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// view shows a turn as it goes. Speech is the result, and goes to standard output. The steps are
// progress, and go to standard error.
type view struct {
	*cli
	steps *render.Stream
	// plain means that a program reads standard output, and so gets the speech as bare text.
	plain bool
	// wantsOutput means that the turn was given a result schema.
	wantsOutput bool
	// seen is the Seq of the last event shown.
	seen int64
	// files is what the last turn that ended says that it wrote.
	files []string
}

func (a *cli) newView() *view {
	v := &view{cli: a, steps: render.NewStream(a.stderr)}
	v.plain = !a.settings.JSON && (!render.IsTerminal(a.stdout) || !render.IsTerminal(a.stderr))
	v.steps.HideSpeech, v.steps.Advise = v.plain, true
	return v
}

func (a *cli) announce(c *connection, turn *starter.Turn) {
	if c.Engine.UIURL == "" {
		render.Note(a.stderr, "session %s", turn.Session())
		return
	}
	render.Note(a.stderr, "session %s · %s", turn.Session(), c.pageOf(turn))
}

// pageOf is the turn's timeline in the Web UI, which labels each step with its code.
func (c *connection) pageOf(turn *starter.Turn) string {
	return fmt.Sprintf("%s/namespaces/%s/workflows/%s/%s/timeline?sort=ascending", c.Engine.UIURL, url.PathEscape(c.Namespace), url.PathEscape(turn.Session()), turn.RunID())
}

func (v *view) show(update starter.Update) {
	switch {
	case update.Discard:
		v.steps.Discard()
	case update.Chunk != nil:
		v.steps.Chunk(*update.Chunk)
	default:
		v.seen = update.Event.Seq
		v.steps.Event(*update.Event)
		if speech, ok := update.Event.Body.(store.Speech); ok && v.plain && speech.Status == store.SpeechConfirmed {
			fmt.Fprintln(v.stdout, render.Clean(speech.Text))
		}
	}
}

// pause ends the current line, so that something else can be written.
func (v *view) pause() {
	v.steps.Discard()
	_ = v.steps.Close() // If standard error is gone, there is nowhere to say so.
}

// finish shows how the turn ended. It returns an error unless the turn completed.
func (v *view) finish(result api.TurnResult, err error) error {
	v.pause()
	v.files = result.Files
	if err != nil && !errors.As(err, new(*starter.TurnError)) {
		return fmt.Errorf("%w; nothing is lost: `dormouse follow %s` picks the turn up", err, render.Quote(result.Session))
	}
	switch {
	case v.settings.JSON:
		document := struct {
			api.TurnResult
			Error string `json:"error,omitempty"`
		}{TurnResult: result}
		if err != nil {
			document.Error = err.Error()
		}
		if err := render.JSON(v.stdout, document); err != nil {
			return err
		}
	case result.Output != nil:
		if err := render.JSONLine(v.stdout, result.Output); err != nil {
			return err
		}
	case len(result.Said) == 0 && result.Notes != "":
		v.showNotes(result.Notes)
	}
	fmt.Fprintln(v.stderr)
	render.Summary(v.stderr, result)
	switch {
	case err != nil:
		return err
	case result.Status == api.StatusExhausted && result.Reason != "":
		return fmt.Errorf("%s: go on with the turn once the budget has room, or now with a larger --budget-tokens or --budget-usd", result.Reason)
	case result.Status == api.StatusExhausted:
		return errors.New("the turn spent its steps before it finished: go on with it, or raise --max-steps")
	case result.Status == api.StatusTimeout:
		return errors.New("a model call outran the step timeout: go on with the turn, or raise --step-timeout")
	case result.Status == api.StatusCut:
		return fmt.Errorf("%s: raise max_tokens under options or the server's own limit, lower --reasoning-effort, or ask for less at once", result.Reason)
	case result.Status == api.StatusRefused:
		return fmt.Errorf("%s: put it another way, or try another --model", strings.TrimRight(result.Reason, "."))
	case v.wantsOutput && result.Output == nil:
		return errors.New("the turn completed with no output, as the agent did not call runtime.finish: ask it again, or try a stronger model")
	}
	return nil
}

func (v *view) showNotes(notes string) {
	if v.plain {
		fmt.Fprintf(v.stdout, "The agent said nothing. Its notes (scratchpad, not speech):\n%s\n", render.Clean(notes))
	} else {
		render.Note(v.stderr, "the agent said nothing; its notes, above, are a scratchpad")
	}
}

// leaveAsleep says how to come back to a sleeping turn.
func (v *view) leaveAsleep(row store.Session) error {
	if v.settings.JSON {
		if err := render.JSON(v.stdout, sessionState{row.Name, row.State}); err != nil {
			return err
		}
	}
	return fmt.Errorf("%[1]s is asleep, and stays so\n"+
		"  to see why:    dormouse why %[1]s\n"+
		"  to wake it:    dormouse wake %[1]s \"a message\"\n"+
		"  to watch it:   dormouse follow %[1]s\n"+
		"  to cancel it:  dormouse cancel %[1]s", render.Quote(row.Name))
}

type sessionState struct {
	Session string `json:"session"`
	api.State
}
