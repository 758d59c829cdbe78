package render

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// Turn shows a session's turns as they go. Speech is the result, and goes to standard output. The steps are
// progress, and go to standard error. It is not safe for concurrent use.
type Turn struct {
	// Steps writes to standard error.
	Steps *Stream
	// WantsOutput says that the turn was given a result schema.
	WantsOutput bool
	// Explain words a stall.
	Explain func(starter.Explanation) string
	// Seen is the Seq of the last event that was shown.
	Seen int64

	stdout, stderr io.Writer
	asJSON         bool
}

// NewTurn returns a view that has shown nothing yet. If both writers are a terminal, speech appears in its place
// among the steps. Otherwise a program reads standard output, and gets it as bare text, or with asJSON in the result.
func NewTurn(stdout, stderr io.Writer, asJSON bool) *Turn {
	t := &Turn{Steps: NewStream(stderr), stdout: stdout, stderr: stderr, asJSON: asJSON}
	t.Steps.Advise = true
	t.Steps.HideSpeech = !asJSON && (!IsTerminal(stdout) || !IsTerminal(stderr))
	return t
}

// Show shows one update.
func (t *Turn) Show(update starter.Update) {
	switch {
	case update.Discard:
		t.Steps.Discard()
	case update.Chunk != nil:
		t.Steps.Chunk(*update.Chunk)
	case update.Draft != nil:
		t.Steps.Draft(*update.Draft)
	case update.Progress != "":
		t.Steps.Progress(update.Progress)
	default:
		if update.Pruned {
			t.Steps.Warn(prunedNote(update.Event.Seq - 1))
		}
		t.Seen = update.Event.Seq
		t.Steps.Event(*update.Event)
		if speech, ok := update.Event.Body.(store.Speech); ok && t.Steps.HideSpeech && speech.Status == store.SpeechConfirmed {
			fmt.Fprintln(t.stdout, Clean(speech.Text))
		}
	}
}

// Stalled says why the turn makes no progress.
func (t *Turn) Stalled(why starter.Explanation) { t.Steps.Warn(t.Explain(why)) }

// ChildrenHeld says how to decide the holds that the turn's children wait for.
func (t *Turn) ChildrenHeld(holds []string) { t.Steps.Warn(childHolds(holds)) }

// Pause ends the current line, so that something else can be written.
func (t *Turn) Pause() {
	t.Steps.Discard()
	_ = t.Steps.Close() // If standard error is gone, there is nowhere to say so.
}

// Finish takes what [starter.Turn.Follow] returned, and shows how the turn ended. Unless the turn
// completed, it returns an error that says how to go on.
func (t *Turn) Finish(result api.TurnResult, failure error) error {
	t.Pause()
	if failure != nil && !errors.As(failure, new(*starter.TurnError)) {
		return fmt.Errorf("%w; nothing is lost: `dormouse follow %s` picks the turn up", failure, phrase.Quote(result.Session))
	}
	if err := t.showResult(result, failure); err != nil {
		return err
	}
	fmt.Fprintln(t.stderr)
	summary(t.stderr, result)
	switch {
	case failure != nil:
		return failure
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
	case t.WantsOutput && result.Output == nil:
		return errors.New("the turn completed with no output, as the agent did not call runtime.finish: ask it again, or try a stronger model")
	}
	return nil
}

func (t *Turn) showResult(result api.TurnResult, failure error) error {
	switch {
	case t.asJSON:
		document := struct {
			api.TurnResult
			Error string `json:"error,omitempty"`
		}{TurnResult: result}
		if failure != nil {
			document.Error = failure.Error()
		}
		return JSON(t.stdout, document)
	case result.Output != nil:
		return JSONLine(t.stdout, result.Output)
	case len(result.Said) > 0 || result.Notes == "":
	case t.Steps.HideSpeech:
		fmt.Fprintf(t.stdout, "The agent said nothing. Its notes (scratchpad, not speech):\n%s\n", Clean(result.Notes))
	default:
		Note(t.stderr, "the agent said nothing; its notes, above, are a scratchpad")
	}
	return nil
}

// LeaveAsleep returns an error that says how to come back to a sleeping turn.
func (t *Turn) LeaveAsleep(row store.Session) error {
	if t.asJSON {
		document := struct {
			Session string `json:"session"`
			api.State
		}{row.Name, row.State}
		if err := JSON(t.stdout, document); err != nil {
			return err
		}
	}
	return fmt.Errorf(`%[1]s is asleep, and stays so
  to see why:    dormouse why %[1]s
  to wake it:    dormouse wake %[1]s "a message"
  to watch it:   dormouse follow %[1]s
  to cancel it:  dormouse cancel %[1]s`, phrase.Quote(row.Name))
}

// summary writes the line that closes a turn. If the turn stopped short, it says how to go on.
func summary(w io.Writer, result api.TurnResult) {
	facts := []string{"", phrase.Count(result.Steps, "step")}
	if result.Usage.Requests > 0 {
		facts = append(facts, tokensInAndOut(result.Usage))
	}
	if result.Usage.USD > 0 {
		facts = append(facts, dollars(result.Usage.USD))
	}
	if len(result.Files) > 0 {
		facts = append(facts, "wrote "+names(result.Files, result.FilesOmitted, namesShown))
	}
	if len(result.Unsaved) > 0 {
		facts = append(facts, "in no snapshot: "+Line(strings.Join(result.Unsaved, ", "), 2*nameLength))
	}
	if result.Unread {
		facts = append(facts, "a message waits for the next turn")
	}
	p := paletteFor(w)
	line := p.paint(statusStyles[result.Status], Line(string(result.Status), 0)) + p.paint(dim, strings.Join(facts, " · "))
	if result.Unread || slices.Contains([]api.Status{api.StatusExhausted, api.StatusTimeout, api.StatusCut}, result.Status) {
		line += p.paint(dim, " · to go on: ") + "dormouse run --session " + phrase.Quote(result.Session)
	}
	fmt.Fprintln(w, line)
}
