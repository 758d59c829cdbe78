package runs

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/providers"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

const (
	// workerWait is how long a run may stand still before the user is told why.
	workerWait = 5 * time.Second
	// CancelWait is how long a worker gets to end a run that was cancelled.
	CancelWait = 30 * time.Second
)

var errCancelUnseen = errors.New("the cancellation is recorded, but no worker has acted on it yet: see that one is running")

// Client starts work through a connection that has an engine.
type Client struct {
	App *app.App
	*app.Conn
}

// Connect is [app.App.Connect] for chains. Their commands use --python themselves, to read Pydantic
// classes, so a running engine may have another. An engine that has yet to start gets that setting too.
func Connect(ctx context.Context, a *app.App) (Client, error) {
	found, err := a.Look(ctx)
	if err != nil {
		return Client{}, err
	}
	defer found.Close()
	if found.Temporal != nil {
		a = a.Without("python")
	}
	conn, err := a.Connect(ctx)
	return Client{a, conn}, err
}

// storeAttachments leaves pictures and PDFs where the worker of the run with this id finds them.
func (c Client) storeAttachments(ctx context.Context, id string, attachments []llm.Attachment) error {
	_, err := attachment.Put(ctx, c.Store, store.RunBlobs(id), attachments...)
	return err
}

// Submit leaves a single run pending, for the scheduler.
func (c Client) Submit(ctx context.Context, work Work) error {
	if err := c.checkStrategies(ctx, work.Input); err != nil {
		return err
	}
	if err := c.storeAttachments(ctx, work.ID, work.Attachments); err != nil {
		return err
	}
	return c.Starter().Submit(ctx, work.ID, work.Input)
}

// checkStrategies refuses a strategy that the embedded worker does not have. Nobody waits for a
// submitted run, so its failure would go unseen.
func (c Client) checkStrategies(ctx context.Context, in api.ChainInput) error {
	if !c.Embedded() || in.Model != "" {
		return nil
	}
	for _, task := range in.Chain.Tasks {
		if task.Status == api.StatusCompleted {
			continue
		}
		template, err := templateOf(ctx, c.Store, task)
		if err != nil {
			return err
		}
		if strategy := template.Provider(); strategy != "" && !c.mayHave(strategy) {
			return app.Invalidf("task %s: strategy %.60q is not a provider of the running engine: correct it, "+
				"or name it under providers in the config file and run `dormouse stop`", task.Name(), strategy)
		}
	}
	return nil
}

// mayHave reports whether a strategy was in the embedded engine's config file, or is built in. Whether the
// engine really has a built-in one can depend on its environment.
func (c Client) mayHave(strategy string) bool {
	for key := range c.Engine.Settings {
		if strings.EqualFold(key, "providers."+strategy) {
			return true
		}
	}
	strategy = chain.Unalias(strings.ToLower(strategy))
	return providers.Find(strategy).Name != "" || strategy == "scripted" || strategy == config.Local
}

// Cancel ends a run or a batch, and returns the status that it is left with. It starts an engine only for
// one that is running.
func Cancel(ctx context.Context, a *app.App, id string) (api.Status, error) {
	conn, err := a.ReachRun(ctx, id)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	ctx, stop := context.WithTimeout(ctx, CancelWait)
	defer stop()
	status, err := conn.Starter().CancelRun(ctx, id)
	if errors.Is(err, context.DeadlineExceeded) {
		return "", errCancelUnseen
	}
	return status, err
}

// Answers reports whether Temporal answers a health check in time.
func (c Client) Answers(ctx context.Context, within time.Duration) bool {
	ctx, stop := context.WithTimeout(ctx, within)
	defer stop()
	_, err := c.Temporal.CheckHealth(ctx, nil)
	return err == nil
}

// AwaitOutage returns true once Temporal has missed so many health checks in a row, each given the timeout,
// and false if ctx ends first. On the way it tells the user, once, if no outside worker has begun the work.
func (c Client) AwaitOutage(ctx context.Context, checks int, timeout time.Duration, begun func(context.Context) (bool, error)) bool {
	for first, missed := true, 0; missed < checks; first = false {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(workerWait):
		}
		if first {
			c.noteIfUntaken(ctx, begun)
		}
		missed++
		if c.Answers(ctx, timeout) {
			missed = 0
		}
	}
	return ctx.Err() == nil
}

func (c Client) noteIfUntaken(ctx context.Context, begun func(context.Context) (bool, error)) {
	if c.Embedded() {
		return
	}
	if taken, err := begun(ctx); !taken && err == nil {
		c.App.Notef("no worker with this store has taken the run from task queue %s yet: it waits for `dormouse worker --address %s`", c.TaskQueue, c.Address)
	}
}
