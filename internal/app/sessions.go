package app

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/data/files"
	"github.com/dormouse/dormouse/internal/data/folder"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// verdictTimeout is how long a worker has to record a verdict.
const verdictTimeout = 30 * time.Second

// Sessions returns a client for what takes several calls of [Conn.Starter].
func (c *Conn) Sessions() sessions.Client { return sessions.New(c.Temporal, c.Store, c.TaskQueue) }

// Files returns what reads sessions' files, through a connection.
func (a *App) Files(c *Conn) files.Reader {
	return files.Reader{Store: c.Store, DataDir: a.Settings.DataDir}
}

// Folders returns what copies the user's folders and applies changes to them, through a connection.
func (a *App) Folders(c *Conn) folder.Folders {
	return folder.Folders{Reader: a.Files(c), Hidden: a.hidden()}
}

// ResolveFolder returns the path of the folder that --dir names.
func (a *App) ResolveFolder(dir string) (string, error) {
	path, err := folder.Resolve(dir, a.hidden())
	if err != nil {
		return "", Invalidf("--dir: %w", err)
	}
	return path, nil
}

// Upload stores a turn's files and its folder, which is empty or from [App.ResolveFolder]. It returns the turn's FilesBlob.
func (a *App) Upload(ctx context.Context, c *Conn, session, dir string, paths []string) (string, error) {
	if dir == "" {
		return c.Starter().Upload(ctx, session, paths...)
	}
	copied, notes, err := a.Folders(c).Copy(ctx, session, dir, a.Settings.Encoding)
	if err != nil {
		return "", fmt.Errorf("--dir: %w", err)
	}
	for _, note := range notes {
		a.Notef("%s", note)
	}
	return blobfile.PutLocal(ctx, c.Store, session, copied, paths...)
}

func (a *App) hidden() []string { return a.Settings.Sandbox().Hidden(a.Settings.DataDir) }

// WorkerCommand returns the command line that starts a worker for a task queue.
func (c *Conn) WorkerCommand(queue string) string {
	command := "dormouse worker --address " + c.Address
	if c.Namespace != "default" {
		command += " --namespace " + phrase.Quote(c.Namespace)
	}
	if queue != api.DefaultTaskQueue {
		command += " --task-queue " + phrase.Quote(queue)
	}
	return command
}

// TimelineURL returns a workflow run's timeline in the embedded engine's Web UI, which labels each step.
func (c *Conn) TimelineURL(workflowID, runID string) string {
	return fmt.Sprintf("%s/namespaces/%s/workflows/%s/%s/timeline?sort=ascending",
		c.Engine.UIURL, url.PathEscape(c.Namespace), url.PathEscape(workflowID), runID)
}

// CheckSession returns an error that wraps [store.ErrNotFound] if there is no such session. It starts no engine.
func (a *App) CheckSession(ctx context.Context, session string) error {
	c, err := a.Look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.Starter().Session(ctx, session)
	return err
}

// Cancel is [sessions.Client.Cancel]. It starts an engine only for an open turn, child or hold.
func (a *App) Cancel(ctx context.Context, session string) (sessions.Cancellation, error) {
	c, err := a.reachFollowUps(ctx, session, func(row store.Session) bool { return row.Status.Open() },
		store.FollowUpAgent, store.FollowUpChain, store.FollowUpSpeech, store.FollowUpCall)
	if err != nil {
		return sessions.Cancellation{}, err
	}
	defer c.Close()
	return c.Sessions().Cancel(ctx, session)
}

// A Decision is [starter.Client.Approve] or [starter.Client.Reject].
type Decision func(*starter.Client, context.Context, api.Verdict) (store.FollowUp, error)

// Decide gives a verdict on the hold whose id is, or starts with, prefix, and returns the hold
// once a worker has recorded that. It starts an engine only for a hold that still waits.
func (a *App) Decide(ctx context.Context, decide Decision, prefix string, verdict api.Verdict) (store.FollowUp, error) {
	if err := verdict.Validate(); err != nil {
		return store.FollowUp{}, Invalid(err)
	}
	c, err := a.Look(ctx)
	if err != nil {
		return store.FollowUp{}, err
	}
	defer c.Close()
	hold, err := c.Sessions().FindHold(ctx, prefix)
	if err != nil {
		return hold, err
	}
	if c.Temporal == nil && hold.Verdict == nil {
		c, err = a.Connect(ctx)
		if err != nil {
			return hold, err
		}
		defer c.Close()
	}
	verdict.ID = hold.ID
	ctx, cancel := context.WithTimeout(ctx, verdictTimeout)
	defer cancel()
	decided, err := decide(c.Starter(), ctx, verdict)
	if errors.Is(err, context.DeadlineExceeded) {
		return hold, fmt.Errorf("%w: see that `%s` runs", err, c.WorkerCommand(hold.Queue))
	}
	return decided, sessions.Explain(hold.Session, err)
}

// AddSchedule checks the settings of the schedule's turns as [App.ConnectFor] does, and adds it.
func (a *App) AddSchedule(ctx context.Context, s starter.Schedule) (starter.Schedule, error) {
	if err := s.Check(); err != nil {
		return s, err
	}
	c, err := a.ConnectFor(ctx, s.Session, LocalFlags{}, &s.Turn)
	if err != nil {
		return s, err
	}
	defer c.Close()
	if s.Turn.Model == c.Engine.Model && !a.Settings.GivenAsFlag("model") {
		s.Turn.Model = "" // A mere default must not undo, at each firing, a later choice of model.
	}
	return c.Starter().AddSchedule(ctx, s)
}

// Schedules returns a session's schedules, or with "" all of them. It needs an engine, and starts none.
func (a *App) Schedules(ctx context.Context, session string) ([]starter.Schedule, error) {
	c, err := a.Look(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	switch {
	case c.Temporal != nil:
		return c.Starter().Schedules(ctx, session)
	case a.neverServed():
		return []starter.Schedule{}, nil
	}
	return nil, errors.New("no engine is running, so there is none to ask, and no schedule fires: `dormouse serve` starts one")
}

// Unschedule is [sessions.Client.Unschedule], but refuses a name that has no schedule.
func (a *App) Unschedule(ctx context.Context, name string) (ids []string, _ error) {
	unknown := Invalidf("%s is no schedule's id, and no session with a schedule: `dormouse schedule ls` lists them", phrase.Quote(name))
	if limits.CheckName(name) != nil || a.neverServed() {
		return nil, unknown
	}
	c, err := a.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	ids, err = c.Sessions().Unschedule(ctx, name)
	if err == nil && len(ids) == 0 {
		return nil, unknown
	}
	return ids, err
}

// neverServed reports whether the embedded engine has no data folder yet, and so no schedule.
func (a *App) neverServed() bool {
	_, err := os.Stat(a.Settings.DataDir)
	return a.embedded() && errors.Is(err, fs.ErrNotExist)
}
