// Package sessions does with a session what takes more than one call of package starter: it lists sessions
// with their spend, reads a whole transcript, follows and cancels a turn, and finds a hold. It deletes no
// session and copies no file.
package sessions

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/agent/carried"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// Client reads and steers the sessions of one store.
type Client struct {
	starter *starter.Client
	store   store.Store
	offline bool
}

// New returns a client. Temporal may be nil if no engine runs, and the client then works on the store alone.
func New(temporal client.Client, s store.Store, taskQueue string) Client {
	return Client{starter.New(temporal, s, starter.Options{TaskQueue: taskQueue, Progress: true}), s, temporal == nil}
}

// Statuses are all that a session can have.
var Statuses = []string{
	string(api.StatusRunning), string(api.StatusYielded), string(api.StatusCompleted), string(api.StatusExhausted),
	string(api.StatusTimeout), string(api.StatusCut), string(api.StatusRefused), string(api.StatusCancelled), string(api.StatusFailed),
}

// ParseStatus reads one of [Statuses], in either case.
func ParseStatus(text string) (api.Status, error) {
	status := strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(Statuses, status) {
		return "", limits.Invalidf("got %q, want one of %s", text, strings.Join(Statuses, ", "))
	}
	return api.Status(status), nil
}

// A Filter picks sessions. Its zero value picks them all.
type Filter = store.SessionFilter

// A Listing is a session with all that it and its children have spent.
type Listing struct {
	store.Session
	Spend starter.Spend `json:"spend"`
	// Budget is null if the session has none.
	Budget *starter.Allowance `json:"budget"`
	// ForJobs means that the session sleeps until its jobs end. Only [Client.MarkJobs] sets it.
	ForJobs bool `json:"-"`
}

// Page returns a page of the sessions that the filter picks, and the next page's cursor.
func (c Client) Page(ctx context.Context, filter Filter, page store.Page) ([]Listing, string, error) {
	rows, next, err := c.starter.ListSessions(ctx, filter, page)
	if err != nil {
		return nil, "", err
	}
	listings, err := c.withSpend(ctx, rows...)
	return listings, next, err
}

// List returns every session that the filter picks, the most recently updated first, and how many sessions there are in
// all. It sorts them itself, as a list in that order could miss one that is at work.
func (c Client) List(ctx context.Context, filter Filter) (picked []Listing, total int, _ error) {
	picked, _, err := c.Page(ctx, filter, store.Page{})
	slices.SortStableFunc(picked, func(a, b Listing) int { return b.UpdatedAt.Compare(a.UpdatedAt) })
	if err != nil || reflect.ValueOf(filter).IsZero() {
		return picked, len(picked), err
	}
	all, err := c.store.Sessions(ctx)
	return picked, len(all), err
}

// waitEvents is how many events a sleeper's wait is looked for in. Few follow it, and there may be thousands of sleepers.
const waitEvents = 4

// MarkJobs sets ForJobs on the listings that sleep with no timer.
func (c Client) MarkJobs(ctx context.Context, listings []Listing) error {
	for i, l := range listings {
		if l.Status != api.StatusYielded || !l.WakeAt.IsZero() {
			continue
		}
		events, err := c.store.Events(ctx, l.Name, max(0, l.Head-waitEvents), waitEvents)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		for _, event := range events {
			if result, _ := event.Body.(store.ToolResult); result.Wait != nil {
				listings[i].ForJobs = result.Wait.ForJobs
			}
		}
	}
	return nil
}

// Lookup is [starter.Client.Lookup] with the session's spend.
func (c Client) Lookup(ctx context.Context, session string) (Listing, error) {
	row, err := c.starter.Lookup(ctx, session)
	if err != nil {
		return Listing{}, err
	}
	listings, err := c.withSpend(ctx, row)
	if err != nil {
		return Listing{}, err
	}
	return listings[0], nil
}

func (c Client) withSpend(ctx context.Context, rows ...store.Session) ([]Listing, error) {
	spends, err := c.starter.Spend(ctx, rows...)
	if err != nil {
		return nil, err
	}
	listings := make([]Listing, len(rows))
	for i, row := range rows {
		spend := spends[row.Name]
		listings[i] = Listing{Session: row, Spend: spend, Budget: spend.Budget}
	}
	return listings, nil
}

// A Transcript is all that is stored of a session, but for its variables and files.
type Transcript struct {
	Listing
	Events []store.Event `json:"events"`
	// LeftOut counts the earlier events that are stored, and that a tail lacks.
	LeftOut int64 `json:"events_left_out,omitempty"`
	// Packages are the versions that the session has now, each as NAME==VERSION.
	Packages []string `json:"packages,omitempty"`
	// Inbox has the prompts and wakes that the model has yet to see.
	Inbox []store.InboxMessage `json:"inbox,omitempty"`
	// Jobs are the processes that its open turn has running.
	Jobs []store.Job `json:"jobs,omitempty"`
	// Holds, Children and Deliveries include those that have ended.
	Holds      []store.FollowUp `json:"holds"`
	Children   []store.FollowUp `json:"children"`
	Deliveries []store.FollowUp `json:"deliveries"`
}

// Transcript reads a whole session. Its error wraps [store.ErrNotFound] if there is none.
func (c Client) Transcript(ctx context.Context, session string) (Transcript, error) {
	t, err := c.withoutEvents(ctx, store.FollowUpFilter{Session: session})
	if err != nil {
		return t, err
	}
	pruned, err := carried.Pruned(ctx, c.store, t.Session)
	if err != nil {
		return t, err
	}
	t.Packages = pruned.Packages.Versions
	for event, err := range c.starter.Events(ctx, session, 0) {
		if err != nil {
			return t, err
		}
		if event.Seq > t.Pruned+int64(len(t.Events))+1 { // More has been pruned meanwhile.
			t.Pruned, t.Events = event.Seq-1, nil
		}
		t.add(event)
	}
	t.Inbox, err = c.store.Inbox(ctx, session)
	return t, err
}

// Tail is [Client.Transcript] for a session's last steps, and costs no more in a long one. So it has only the follow-ups
// that are open, and has packages and jobs only if those steps changed them.
func (c Client) Tail(ctx context.Context, session string, steps int) (Transcript, error) {
	t, err := c.withoutEvents(ctx, store.FollowUpFilter{Session: session, Stages: []store.Stage{store.StageFiled, store.StageStarted}})
	if err != nil {
		return t, err
	}
	events, err := lastSteps(Backward(ctx, c.store, session, t.Head+1), steps)
	if err != nil {
		return t, err
	}
	for _, event := range events {
		t.add(event)
	}
	t.LeftOut = t.Head - t.Pruned - int64(len(events))
	t.Inbox, err = c.store.Inbox(ctx, session)
	return t, err
}

func (t *Transcript) add(event store.Event) {
	t.Events = append(t.Events, event)
	if jobs, ok := event.Body.(store.Jobs); ok && t.Status.Open() {
		t.Jobs = jobs.Running
	}
	if packages, ok := event.Body.(store.Packages); ok {
		t.Packages = packages.Versions
	}
}

// withoutEvents reads the row of the filter's session, and the follow-ups that the filter picks.
func (c Client) withoutEvents(ctx context.Context, filter store.FollowUpFilter) (Transcript, error) {
	none := []store.FollowUp{} // JSON is to have [], never null.
	t := Transcript{Events: []store.Event{}, Holds: none, Children: none, Deliveries: none}
	row, err := c.starter.Session(ctx, filter.Session)
	if err != nil {
		return t, err
	}
	listings, err := c.withSpend(ctx, row)
	if err != nil {
		return t, err
	}
	t.Listing = listings[0]
	followUps, err := c.store.FollowUps(ctx, filter)
	if err != nil {
		return t, err
	}
	for _, followUp := range followUps {
		switch {
		case followUp.IsHold():
			t.Holds = append(t.Holds, followUp)
		case followUp.Kind == store.FollowUpDelivery:
			t.Deliveries = append(t.Deliveries, followUp)
		default:
			t.Children = append(t.Children, followUp)
		}
	}
	return t, nil
}

// FindHold returns the one hold whose id is, or starts with, prefix. Holds that are decided count too,
// so that a command which is run again never decides a later one.
func (c Client) FindHold(ctx context.Context, prefix string) (store.FollowUp, error) {
	hold, err := c.store.FollowUp(ctx, prefix)
	if err == nil && hold.IsHold() || err != nil && !errors.Is(err, store.ErrNotFound) {
		return hold, err
	}
	holds, err := c.store.FollowUps(ctx, store.FollowUpFilter{Kinds: []store.FollowUpKind{store.FollowUpSpeech, store.FollowUpCall}})
	holds = slices.DeleteFunc(holds, func(hold store.FollowUp) bool { return prefix == "" || !strings.HasPrefix(hold.ID, prefix) })
	switch {
	case err != nil:
		return store.FollowUp{}, err
	case len(holds) == 0:
		return store.FollowUp{}, limits.Invalidf("there is no hold %s: `dormouse held` lists them", phrase.Quote(prefix))
	case len(holds) > 1:
		return store.FollowUp{}, limits.Invalidf("the ids of %d holds start with %s: give more of one, as `dormouse held` lists it", len(holds), phrase.Quote(prefix))
	}
	return holds[0], nil
}

// Unschedule removes the schedule that has name for its id, or else all those of the session of that name.
// It returns their ids, which may be none.
func (c Client) Unschedule(ctx context.Context, name string) (ids []string, _ error) {
	if err := c.starter.RemoveSchedule(ctx, name); !errors.Is(err, starter.ErrNoSchedule) {
		return []string{name}, err
	}
	schedules, err := c.starter.Schedules(ctx, name)
	if err != nil {
		return nil, err
	}
	for _, schedule := range schedules {
		ids = append(ids, schedule.ID)
	}
	return ids, c.starter.RemoveSchedules(ctx, name)
}

// Explain marks as the user's bad input a session that is unknown, and input that a worker refused.
// It returns any other error as it is.
func Explain(session string, err error) error {
	failure, _ := errors.AsType[*starter.TurnError](err)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return limits.Invalidf("there is no session %s: `dormouse ls` lists them", phrase.Quote(session))
	case failure != nil && failure.Type == api.ErrorInvalidInput:
		return limits.Invalidf("%w", err)
	}
	return err
}
