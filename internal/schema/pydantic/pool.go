package pydantic

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// idleTime is how long a Python is kept for the next reply.
const idleTime = 30 * time.Second

// A Pool runs validators. It keeps a Python for each class that is in use, so that a batch pays for one
// import. The zero value is ready.
type Pool struct {
	slots sync.Map // by the key of a Source
}

// A slot serves one class, and one caller at a time.
type slot struct {
	busy    chan struct{}
	process *process
	idle    *time.Timer
}

// Load is [Describe], after which validators are those of the module as it is now.
func (p *Pool) Load(ctx context.Context, source Source) (described Description, _ error) {
	err := p.use(ctx, source, func(s *slot) (err error) {
		s.clear()
		s.process, described, err = start(ctx, source)
		if described.Validators == "" {
			s.clear()
		}
		return err
	})
	return described, err
}

// Verdict is what a class makes of a value. One of its fields is set.
type Verdict struct {
	// Value is the JSON, as validators may have changed it.
	Value string
	// Problem says why it was refused, for a model to read.
	Problem string
}

// Validate gives a class some JSON. An error means that the class could not judge it.
func (p *Pool) Validate(ctx context.Context, source Source, value string) (verdict Verdict, _ error) {
	err := p.use(ctx, source, func(s *slot) (err error) {
		if s.process == nil {
			if s.process, _, err = start(ctx, source); err != nil {
				return err
			}
		}
		asked := s.process
		if err = asked.ask(ctx, value, &verdict, "its validators", "make them quicker"); err == nil {
			return nil
		}
		s.clear()
		if errors.Is(err, errEnded) {
			err = fmt.Errorf("its validators %w (%s): mend them", err, asked.cmd.ProcessState)
		}
		return source.wrap(err)
	})
	return verdict, err
}

func (p *Pool) use(ctx context.Context, source Source, work func(*slot) error) error {
	found, _ := p.slots.LoadOrStore(source.key(), &slot{busy: make(chan struct{}, 1)})
	s := found.(*slot)
	select {
	case s.busy <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-s.busy }()
	if s.idle == nil {
		s.idle = time.AfterFunc(idleTime, s.rest)
	}
	defer s.idle.Reset(idleTime)
	return work(s)
}

// rest ends the Python unless it is at work, after which the timer is set again.
func (s *slot) rest() {
	select {
	case s.busy <- struct{}{}:
		s.clear()
		<-s.busy
	default:
	}
}

func (s *slot) clear() {
	if s.process != nil {
		s.process.stop()
	}
	s.process = nil
}
