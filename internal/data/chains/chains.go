// Package chains saves and starts the chains that come as text and not as files, as over HTTP. So it opens no path and
// imports no module that a definition names: a worker does that, as far as it would for any client of Temporal.
package chains

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain"
	"github.com/dormouse/dormouse/internal/chain/chainfile"
	"github.com/dormouse/dormouse/internal/data/sessions"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

const (
	// AcceptTimeout is how long a worker has to take or refuse a run's input.
	AcceptTimeout = 5 * time.Second
	pollInterval  = 50 * time.Millisecond
)

// Client works on the chains of one store.
type Client struct {
	Starter *starter.Client
	Store   store.Store
}

// NewID returns an id that says which chain it runs, and needs no quotes in a shell.
func NewID(chainName string) string {
	words := strings.FieldsFunc(strings.ToLower(chainName), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '_'
	})
	return fmt.Sprintf("%.32s-%s", cmp.Or(strings.Join(words, "-"), "chain"), strings.ToLower(rand.Text()[:6]))
}

// Check is [chain.Check] with the saved templates. What it finds is a [limits.ErrInvalid].
func Check(ctx context.Context, library store.Library, definition api.Chain, vars api.Vars) error {
	var failure error // the store's, which is not the user's fault
	err := chain.Check(definition, vars, func(name string) (api.Template, error) {
		template, err := library.Template(ctx, name)
		if !errors.Is(err, store.ErrNotFound) {
			failure = cmp.Or(failure, err)
		}
		return template, err
	})
	if err == nil || failure != nil {
		return err
	}
	return limits.Invalidf("%w", err)
}

// Save checks the text of a chain file, and saves it under a name.
func (c Client) Save(ctx context.Context, name string, text []byte) (api.Chain, error) {
	definition, err := chainfile.ParseChain(name, text)
	switch {
	case err != nil:
		return definition, limits.Invalidf("%w", err)
	case definition.Name != name:
		return definition, otherName(definition.Name, name)
	}
	if err := Check(ctx, c.Store, definition, nil); err != nil {
		return definition, err
	}
	return definition, c.Store.PutChain(ctx, definition)
}

// SaveTemplate is [Client.Save] for the text of one template.
func (c Client) SaveTemplate(ctx context.Context, name string, text []byte) (api.Template, error) {
	templates, err := chainfile.ParseTemplates(name, text)
	switch {
	case err != nil:
		return api.Template{}, limits.Invalidf("%w", err)
	case len(templates) > 1:
		return api.Template{}, limits.Invalidf("it holds %d templates: save one at a time", len(templates))
	case templates[0].Name != name:
		return api.Template{}, otherName(templates[0].Name, name)
	}
	return templates[0], c.Store.PutTemplate(ctx, templates[0])
}

func otherName(written, name string) error {
	return limits.Invalidf("name: got %.60q, and it is to be saved as %.60q: make them the same, or leave the key out", written, name)
}

// Start begins a run or joins it, and returns its id once a worker has taken it, or has had some seconds to.
func (c Client) Start(ctx context.Context, req Request) (id string, err error) {
	vars := req.Vars
	if vars == nil {
		vars = api.Vars{} // With nil, none would be called missing.
	}
	id, err = c.plan(ctx, req.ID, &req.ChainInput, vars, req.Fresh)
	if err != nil {
		return "", err
	}
	run, err := c.Starter.StartChain(ctx, id, req.ChainInput)
	if err != nil {
		return "", err
	}
	return id, accepted(ctx, c.Store, run, run.Result)
}

// StartBatch is [Client.Start] for a batch.
func (c Client) StartBatch(ctx context.Context, req BatchRequest) (id string, err error) {
	id, err = c.plan(ctx, req.ID, &req.ChainInput, nil, true) // Each row brings more variables, so none can be called missing yet.
	if err != nil {
		return "", err
	}
	var rows iter.Seq2[starter.Row, error]
	if req.rows != nil || !req.Resume {
		rows = req.eachRow
	}
	batch, err := c.Starter.StartBatch(ctx, id, req.BatchInput, rows)
	if err != nil {
		return "", err
	}
	return id, accepted(ctx, c.Store, batch, batch.Result)
}

// plan gives an input its whole chain, checks that, and returns the run's id. With anew, no result in the chain is kept.
func (c Client) plan(ctx context.Context, id string, in *api.ChainInput, vars api.Vars, anew bool) (string, error) {
	if in.Resume {
		if id == "" {
			return "", limits.Invalidf("id: it is missing: name the run to resume")
		}
		return id, nil
	}
	if in.Chain == nil {
		saved, err := c.Starter.Chain(ctx, in.Name)
		if errors.Is(err, store.ErrNotFound) {
			return "", limits.Invalidf("chain: there is no saved chain %.60q: save it first, or give the whole definition", in.Name)
		} else if err != nil {
			return "", err
		}
		in.Name, in.Chain = "", &saved
	}
	if anew {
		for i := range in.Chain.Tasks {
			in.Chain.Tasks[i].Status = api.StatusPending
		}
	}
	return cmp.Or(id, NewID(in.Chain.Name)), Check(ctx, c.Store, *in.Chain, vars)
}

// A Handle is what package starter gives for a chain's run, a batch and a ReAct run alike.
type Handle interface {
	ID() string
	Begun(context.Context) (bool, error)
}

// accepted is [Accepted] for a caller to whom only a refusal is an error, since a run that failed later can be read.
func accepted[T any](ctx context.Context, s store.Runs, run Handle, result func(context.Context) (T, error)) error {
	_, err := Accepted(ctx, s, run, func(ctx context.Context) error {
		_, err := result(ctx)
		return err
	})
	if !errors.As(err, new(*starter.RunError)) {
		return err
	}
	if begun, failure := run.Begun(ctx); begun || failure != nil {
		return failure
	}
	return limits.Invalidf("%w", err)
}

// Accepted waits until a worker has taken or refused a run's input, for up to [AcceptTimeout], and reports whether one
// has. The function wait returns a [*starter.RunError] if the run ends badly before its context does, and so does Accepted.
func Accepted(ctx context.Context, s store.Runs, run Handle, wait func(context.Context) error) (answered bool, _ error) {
	deadline := time.Now().Add(AcceptTimeout)
	for patience := pollInterval; time.Now().Before(deadline); patience *= 2 { // Temporal may be slow to answer at all.
		briefly, stop := context.WithTimeout(ctx, min(patience, time.Until(deadline)))
		err := wait(briefly)
		ended := err == nil || errors.As(err, new(*starter.RunError))
		if !ended { // A wait that has failed says nothing of the run.
			<-briefly.Done()
		}
		stop()
		if ended && err != nil {
			ForgetRefused(ctx, s, run.ID())
			return true, err
		}
		if begun, err := run.Begun(ctx); begun || ended || err != nil {
			return true, err
		}
	}
	return false, nil
}

// ForgetRefused deletes the rows and the blobs that were stored for a run which ended before it began. They would
// show in no list. Those of an earlier run stay.
func ForgetRefused(ctx context.Context, s store.Runs, id string) {
	ctx = context.WithoutCancel(ctx)
	if _, err := s.Run(ctx, store.RunKey{ID: id}); errors.Is(err, store.ErrNotFound) {
		_ = s.DeleteRun(ctx, id) // Most often there is nothing to delete.
	}
}

// Cancel ends a run or a batch, and returns the status that it is left with.
func (c Client) Cancel(ctx context.Context, id string) (api.Status, error) {
	ctx, stop := context.WithTimeout(ctx, sessions.CancelTimeout)
	defer stop()
	status, err := c.Starter.CancelRun(ctx, id)
	if errors.Is(err, context.DeadlineExceeded) {
		return "", sessions.ErrCancelUnseen
	}
	return status, err
}

// Await returns a run or a batch once it has ended, or as it stands after the wait. A look that is slow, as at a large
// run, is made less often.
func (c Client) Await(ctx context.Context, id string, wait time.Duration) (store.Run, error) {
	for deadline := time.Now().Add(wait); ; {
		began := time.Now()
		run, err := c.Starter.LookupRun(ctx, id)
		if err != nil || run.Chain.Status.Ended() || !time.Now().Before(deadline) {
			return run, err
		}
		select {
		case <-ctx.Done():
			return run, ctx.Err()
		case <-time.After(min(max(pollInterval, 10*time.Since(began)), time.Until(deadline))):
		}
	}
}
