package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// What a turn's result may hold, so that it fits in one of Temporal's payloads even when every
// byte needs an escape.
const (
	maxSaidBytes     = 256 << 10
	maxNotesBytes    = 16 << 10
	maxFiles         = 1000
	maxFilesBytes    = 64 << 10
	maxSentNameBytes = 4 << 10
	// maxLinesBytes is for the warnings, and for what is unsaved. Both come out of maxFilesBytes.
	maxLinesBytes = 4 << 10
)

// SettleInput is what [Agent.Settle] takes.
type SettleInput struct {
	api.State
	// Start is the transcript's head when the turn began.
	Start int64 `json:"start"`
	// Saved means that the host which has the session's kernel has just saved it.
	Saved bool `json:"tended,omitempty"`
}

// Settle ends a turn, however it went: it stops what still runs, saves a snapshot, records the
// status, and sums the turn up. A wake may yet make the same run go on.
func (a *Agent) Settle(ctx context.Context, run Run, in SettleInput) (api.TurnResult, error) {
	s, err := a.loadTidy(ctx, run, in.Step)
	if err == nil && !in.Saved {
		err = s.checkAtRest(ctx)
	}
	if err != nil {
		return api.TurnResult{}, err
	}
	// Nobody would hear what came of a child's follow-ups now. They end ahead of the snapshot, which may take long.
	if in.Status == api.StatusCancelled || s.row.Parent != "" {
		if err := a.FollowUps.Cancel(ctx, run.Session); err != nil {
			return api.TurnResult{}, err
		}
	}
	snapshot, err := s.save(ctx, true)
	if err != nil {
		return api.TurnResult{}, err
	}
	if err := s.setState(ctx, in.State); err != nil {
		return api.TurnResult{}, err
	}
	crashpoint.Pass(crashpoint.Settled, s.run.Session)
	result := api.TurnResult{Session: run.Session, Status: in.Status, Steps: in.Step}
	var said speechLog
	var sent, warnings []string
	err = eachEvent(ctx, a.Store, run.Session, in.Start, s.head, func(event store.Event) {
		switch body := event.Body.(type) {
		case store.UserMessage:
			warnings = append(warnings, body.Unshown...)
		case store.ModelResponse:
			if llm.EndingOf(body.FinishReason) == llm.Complete { // Half a reply could pass for an answer.
				result.Notes = cmp.Or(job.Clip(body.Content, maxNotesBytes), result.Notes)
			}
		case store.RequestUsage:
			result.Usage.Merge(body.Sum())
		case store.ToolResult:
			if body.Output != "" {
				result.Output = []byte(body.Output)
			}
		case store.Speech:
			if body.Status == store.SpeechConfirmed {
				said.add(body.Text, maxSaidBytes)
				for _, file := range body.Files {
					sent = append(sent, file.Path)
				}
			}
		}
	})
	if err != nil {
		return api.TurnResult{}, err
	}
	if result.Output != nil {
		said = said.within(maxSaidBytes - len(result.Output))
	}
	result.Said = said.texts()
	if len(sent) > 0 {
		result.Sent, result.SentOmitted = fitNames(slices.Compact(slices.Sorted(slices.Values(sent))), maxSentNameBytes)
	}
	result.Warnings, result.Unsaved = fitLines(warnings), fitLines(snapshot.Workspace.LeftOut)
	room := maxFilesBytes - len(strings.Join(slices.Concat(result.Warnings, result.Unsaved), ""))
	result.Files, result.FilesOmitted = fitNames(workspace.Written(snapshot.Workspace, in.Start), room)
	if in.Status == api.StatusExhausted || in.Status == api.StatusCut || in.Status == api.StatusRefused {
		result.Reason = in.Reason
	}
	if _, err := s.charge(ctx, s.row); err != nil {
		return api.TurnResult{}, err
	}
	whole, err := s.wholeReport(ctx, in.Start, result)
	if err != nil {
		return api.TurnResult{}, err
	}
	return result, a.tellOfEnd(ctx, s.row, fmt.Sprint(run.ID, "/", in.Step), result, in.Reason, whole...)
}

// tellOfEnd reports a child's turn to its parent, and any other that has stopped short to the webhooks.
// The key tells this end from the session's others. The files go to the parent.
func (a *Agent) tellOfEnd(ctx context.Context, row store.Session, key string, result api.TurnResult, reason string, files ...store.File) error {
	if result.Status == api.StatusExhausted {
		if reason != "" && row.Settings.Budget.Per > 0 {
			key = reason // It names the period, so the wakes that find it spent tell of that once.
		}
		reason = cmp.Or(reason, "the turn has spent its max_steps")
	}
	if row.Parent != "" {
		return a.FollowUps.Report(ctx, row.Name, store.Outcome{
			Status: string(result.Status), Output: result.Output, Error: reason, Said: result.Said, Notes: result.Notes, Usage: result.Usage, Files: files,
		})
	}
	switch result.Status {
	case api.StatusFailed, api.StatusCut, api.StatusRefused:
		return a.FollowUps.Announce(ctx, row, key, store.Delivery{Event: delivery.EventFailed, Reason: reason})
	case api.StatusExhausted:
		return a.FollowUps.Announce(ctx, row, key, store.Delivery{Event: delivery.EventExhausted, Reason: reason})
	case api.StatusTimeout:
		return a.FollowUps.Announce(ctx, row, key, store.Delivery{Event: delivery.EventFailed, Reason: "a model call outran step_timeout"})
	}
	return nil
}

// fitNames returns as many names as a result may hold, and counts the rest.
func fitNames(names []string, limit int) (kept []string, omitted int) {
	kept, size := []string{}, 0
	for _, name := range names {
		if size += len(name); size > limit || len(kept) == maxFiles {
			break
		}
		kept = append(kept, name)
	}
	return kept, len(names) - len(kept)
}

// fitLines is [fitNames] for sentences. The last says how many more there are.
func fitLines(lines []string) []string {
	kept, omitted := fitNames(lines, maxLinesBytes)
	if omitted == 0 {
		return lines
	}
	return append(kept, fmt.Sprintf("and %d more", omitted))
}

func (a *Agent) loadTidy(ctx context.Context, run Run, step int) (*session, error) {
	s, err := a.load(ctx, run)
	if err != nil {
		return nil, err
	}
	if err := a.checkNotLate(ctx, run, step, s.row); err != nil {
		return nil, err
	}
	return s, s.tidy(ctx)
}

// checkNotLate refuses a call that was made at a step which its own run has since gone past, as a
// worker that was suspended does. The fence would let it through, to stop cells that came after it.
func (a *Agent) checkNotLate(ctx context.Context, run Run, step int, row store.Session) error {
	// The next step may have been interrupted before its response, and the row may be another run's.
	for _, later := range slices.Compact([]int{step + 1, max(step+1, row.Step)}) {
		if events, err := a.Store.Committed(ctx, run.Session, stepOp(run, later)); err != nil || len(events) > 0 {
			return cmp.Or(err, ErrSuperseded)
		}
	}
	return nil
}

func (s *session) setState(ctx context.Context, state api.State) error {
	if s.row.State == state {
		return nil
	}
	_, err := s.commit(ctx, store.Commit{State: &state})
	return err
}

func asleep(step int, wait store.Wait) api.State {
	return api.State{Status: api.StatusYielded, Step: step, Reason: wait.Reason, WakeAt: wait.Until}
}

// speechLog keeps the newest messages that fit in a limit.
type speechLog struct {
	kept    []string
	size    int
	dropped int
}

func (l *speechLog) add(text string, limit int) {
	const overhead = len(`"",`)
	text = job.Clip(text, limit)
	l.kept = append(l.kept, text)
	l.size += len(text) + overhead
	for l.size > limit && len(l.kept) > 1 {
		l.size -= len(l.kept[0]) + overhead
		l.kept = l.kept[1:]
		l.dropped++
	}
}

// within returns the log as a smaller limit would have left it.
func (l *speechLog) within(limit int) speechLog {
	smaller := speechLog{dropped: l.dropped}
	for _, text := range l.kept {
		smaller.add(text, limit)
	}
	return smaller
}

func (l *speechLog) texts() []string {
	if l.dropped > 0 {
		return slices.Insert(l.kept, 0, fmt.Sprintf("[%d earlier messages are left out here; dormouse show has them]", l.dropped))
	}
	return append([]string{}, l.kept...)
}
