package agent

import (
	"cmp"
	"context"
	"errors"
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
	// Used is the session's usage at that time. It is nil in a turn that an earlier release began.
	Used *api.Usage `json:"used,omitempty"`
	// Saved means that [Agent.StopAndSave] has just run on the host that has the session's kernel.
	Saved bool `json:"tended,omitempty"`
}

// Settle ends a turn, however it went: it stops what still runs, saves a snapshot, records the
// status, and sums the turn up. A wake may yet make the same run go on.
func (a *Agent) Settle(ctx context.Context, run Run, in SettleInput) (api.TurnResult, error) {
	s, err := a.loadStopped(ctx, run, in.Step)
	if err == nil && !in.Saved {
		err = s.checkCanSave(ctx)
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
	snapshot, err := s.save(ctx, endsTurn)
	if err != nil {
		return api.TurnResult{}, err
	}
	if err := s.setState(ctx, in.State); err != nil {
		return api.TurnResult{}, err
	}
	crashpoint.Pass(crashpoint.Settled, s.run.Session)

	turn := turnSummary{isChild: s.row.Parent != ""}
	if err := a.eachEvent(ctx, run.Session, in.Start, s.head, turn.add); err != nil {
		return api.TurnResult{}, err
	}
	if turn.events < s.head-in.Start {
		turn.addPruned(in, s.row.Usage)
	}
	saved, err := workspace.Salvage(ctx, snapshot.Workspace, &snapshotBlobs{session: s})
	if err != nil {
		return api.TurnResult{}, err
	}
	result := turn.result(run.Session, in, saved)
	if _, err := s.charge(ctx, s.row); err != nil {
		return api.TurnResult{}, err
	}
	files, err := s.filesForParent(ctx, turn, result)
	if err != nil {
		return api.TurnResult{}, err
	}
	return result, a.reportEnd(ctx, s.row, fmt.Sprint(run.ID, "/", in.Step), result, in.Reason, files...)
}

// turnSummary is what the events of one turn add up to.
type turnSummary struct {
	isChild bool
	events  int64

	said speechLog
	// allSaid is kept only for a child, whose parent gets it whole.
	allSaid        []string
	notes          string
	output         []byte
	usage          api.Usage
	sent, warnings []string
}

func (t *turnSummary) add(event store.Event) {
	t.events++
	switch body := event.Body.(type) {
	case store.UserMessage:
		t.warnings = append(t.warnings, body.Unshown...)
	case store.ModelResponse:
		if llm.EndingOf(body.FinishReason) == llm.Complete { // Half a reply could pass for an answer.
			t.notes = cmp.Or(body.Content, t.notes)
		}
	case store.RequestUsage:
		t.usage.Merge(body.Sum())
	case store.ToolResult:
		if body.Output != "" {
			t.output = []byte(body.Output)
		}
	case store.Speech:
		if body.Status != store.SpeechConfirmed {
			return
		}
		t.said.add(body.Text, maxSaidBytes)
		if t.isChild {
			t.allSaid = append(t.allSaid, body.Text)
		}
		for _, file := range body.Files {
			t.sent = append(t.sent, file.Path)
		}
	}
}

// addPruned makes up for the turn's first events, which have been pruned, given all that the session has used.
func (t *turnSummary) addPruned(in SettleInput, total api.Usage) {
	lacking := "what it said in them"
	switch {
	case in.Used != nil:
		t.usage = usageSince(*in.Used, total)
	case in.Start == 0:
		t.usage = total
	default:
		lacking += ", and their usage"
	}
	t.warnings = slices.Insert(t.warnings, 0, "The turn's first steps were pruned, so its result lacks "+lacking+".")
}

func usageSince(before, now api.Usage) api.Usage {
	now.InputTokens -= before.InputTokens
	now.OutputTokens -= before.OutputTokens
	now.CachedTokens -= before.CachedTokens
	now.CacheWriteTokens -= before.CacheWriteTokens
	now.ReasoningTokens -= before.ReasoningTokens
	now.Requests -= before.Requests
	now.Unreported -= before.Unreported
	now.EstimatedTokens -= before.EstimatedTokens
	now.USD -= before.USD
	return now
}

// result cuts the summary down to what one of Temporal's payloads can hold.
func (t *turnSummary) result(session string, in SettleInput, files store.Workspace) api.TurnResult {
	said := t.said
	if t.output != nil {
		said = said.within(maxSaidBytes - len(t.output))
	}
	result := api.TurnResult{
		Session: session, Status: in.Status, Steps: in.Step, Usage: t.usage,
		Output: t.output, Said: said.texts(), Notes: job.Clip(t.notes, maxNotesBytes),
		Warnings: fitLines(t.warnings), Unsaved: fitLines(files.LeftOut),
	}
	if len(t.sent) > 0 {
		result.Sent, result.SentOmitted = fitNames(slices.Compact(slices.Sorted(slices.Values(t.sent))), maxSentNameBytes)
	}
	room := maxFilesBytes - len(strings.Join(slices.Concat(result.Warnings, result.Unsaved), ""))
	result.Files, result.FilesOmitted = fitNames(workspace.Written(files, in.Start), room)
	if in.Status == api.StatusExhausted || in.Status == api.StatusCut || in.Status == api.StatusRefused {
		result.Reason = in.Reason
	}
	return result
}

// filesForParent stores a child's speech and notes as files for its parent, if its result had to cut them.
func (s *session) filesForParent(ctx context.Context, turn turnSummary, result api.TurnResult) (files []store.File, _ error) {
	if !turn.isChild {
		return nil, nil
	}
	if _, err := s.Store.Session(ctx, s.row.Parent); errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	for _, part := range []struct{ name, whole, inResult string }{
		{"said", strings.Join(turn.allSaid, "\n\n"), strings.Join(result.Said, "\n\n")},
		{"notes", turn.notes, result.Notes},
	} {
		if part.whole == part.inResult {
			continue
		}
		name := fmt.Sprintf("child-%s-whole-%.8s.txt", part.name, store.BlobHash([]byte(part.whole)))
		file, err := s.putText(ctx, s.row.Parent, name, part.whole)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

// reportEnd reports a child's turn to its parent, with the files. Any other turn is reported to the webhooks, if it
// stopped short. The key tells this end from the session's others.
func (a *Agent) reportEnd(ctx context.Context, row store.Session, key string, result api.TurnResult, reason string, files ...store.File) error {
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
		return a.FollowUps.Announce(ctx, row, key, store.Delivery{Event: delivery.EventFailed, Context: row.Context, Reason: reason})
	case api.StatusExhausted:
		return a.FollowUps.Announce(ctx, row, key, store.Delivery{Event: delivery.EventExhausted, Context: row.Context, Reason: reason})
	case api.StatusTimeout:
		return a.FollowUps.Announce(ctx, row, key, store.Delivery{Event: delivery.EventFailed, Context: row.Context, Reason: "a model call outran step_timeout"})
	}
	return nil
}

// fitNames returns as many names as a result may hold, and counts the rest.
func fitNames(names []string, limit int) (kept []string, omitted int) {
	kept = []string{}
	for _, name := range names {
		limit -= len(name)
		if limit < 0 || len(kept) == maxFiles {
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
