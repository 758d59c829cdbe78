package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"go.temporal.io/sdk/client"
)

// heatLimit ends a heat that hangs.
const heatLimit = 20 * time.Minute

// A contest is one run of this command.
type contest struct {
	entrants []*contender
	python   string // the interpreter that has the peers
	results  results
	failures []error
}

// A heat is one contender's go at one measure, with new processes, new data and a model of its own.
type heat struct {
	*contender
	runner
	need   need
	round  int
	began  time.Time
	python string
	model  *model
	// tokens hears that a follower has got some of a response.
	tokens chan time.Time

	// These are filled in as the contender's parts start.
	folders  []string      // where it keeps databases; the first is a scratch folder
	env      []string      // tells a peer where its server is
	temporal client.Client // nil if it has no Temporal
	closers  []func() error
}

// each runs a heat in each round for every entrant that meets one of the needs. They take turns, so that a
// busy machine slows them all. One that fails does not cost the others their results.
func (c *contest) each(ctx context.Context, rounds int, needs []need, run func(context.Context, *heat) error) error {
	for round := range rounds {
		for _, entrant := range c.entrants {
			i := slices.IndexFunc(needs, func(n need) bool { return slices.Contains(entrant.can, n) })
			if i < 0 {
				continue
			}
			h := &heat{contender: entrant, need: needs[i], round: round, python: c.python, tokens: make(chan time.Time, 1)}
			if err := h.hold(ctx, run); ctx.Err() != nil {
				return context.Cause(ctx)
			} else if err != nil {
				log.Printf("%s failed: %v", entrant.name, err)
				c.results.say(entrant, "note", "failed")
				c.failures = append(c.failures, fmt.Errorf("%s: %w", entrant.name, err))
			}
			log.Printf("round %d of %d: %s took %.0f s", round+1, rounds, entrant.name, time.Since(h.began).Seconds())
		}
	}
	return nil
}

func (h *heat) hold(ctx context.Context, run func(context.Context, *heat) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, heatLimit)
	defer cancel()
	defer func() {
		for _, end := range slices.Backward(h.closers) {
			err = errors.Join(err, end())
		}
	}()
	scratch, err := os.MkdirTemp("", "compare")
	if err != nil {
		return err
	}
	h.folders = append(h.folders, scratch)
	h.atEnd(func() error { return os.RemoveAll(scratch) })
	h.model = startModel(h.dialect)
	h.atEnd(h.model.Close)

	h.began = time.Now()
	h.runner, err = h.start(ctx, h)
	if err != nil {
		return err
	}
	h.atEnd(h.Close)
	return run(ctx, h)
}

func (h *heat) atEnd(end func() error) { h.closers = append(h.closers, end) }

func (h *heat) gotToken() {
	select {
	case h.tokens <- time.Now():
	default: // Only the first counts.
	}
}

// do gives an agent an order, with a prompt by which the model knows it.
func (h *heat) do(ctx context.Context, verb, agent string) error {
	return h.order(ctx, verb, agent, badge(agent))
}

func receive[T any](ctx context.Context, from <-chan T) (value T, _ error) {
	select {
	case value = <-from:
		return value, nil
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}

func pause(ctx context.Context, length time.Duration) error {
	_, err := receive(ctx, time.After(length))
	return err
}
