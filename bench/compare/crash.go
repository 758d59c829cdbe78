package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"
)

// measureCrash kills a contender while its tool call is being served, and has the agent go on.
func (c *contest) measureCrash(ctx context.Context) error {
	return c.each(ctx, 1, []need{toRecover}, func(ctx context.Context, h *heat) error {
		var charges atomic.Int64
		charging := make(chan struct{})
		bank := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if charges.Add(1) == 1 {
				close(charging)
				<-r.Context().Done()
			}
		}))
		defer bank.Close()
		story := &crashStory{bank: bank.URL}
		h.model.cast("payer", story.next)

		running, end := context.WithCancelCause(ctx)
		defer end(nil)
		go func() { end(cmp.Or(h.do(running, "run", "payer"), errors.New("the agent ended without its charge"))) }()
		if _, err := receive(running, charging); err != nil {
			return err
		}
		killed := time.Now()
		if err := h.crash(ctx); err != nil {
			return err
		}
		if err := h.do(ctx, "resume", "payer"); err != nil {
			return err
		}

		c.results.say(h.contender, "the effect happened", fmt.Sprint(charges.Load(), "×"))
		c.results.say(h.contender, "the variables", story.variables())
		c.results.say(h.contender, "the model was told", story.told)
		c.results.add(h.contender, "kill to result, s", time.Since(killed).Seconds())
		return nil
	})
}

// crashStory sets a variable, charges a card and reads the variable. It goes by what the request shows, as a model would.
type crashStory struct {
	bank string

	beginnings int
	told       string
	remembered bool
}

func (s *crashStory) next(_ int, request []byte) move {
	shows := func(text string) bool { return bytes.Contains(request, []byte(text)) }
	switch {
	case !shows("amount = 41"):
		s.beginnings++
		return move{code: "amount = 41"}
	case !shows(s.bank):
		return move{code: fmt.Sprintf("from urllib.request import urlopen\nurlopen(%q)\nprint('charged')", s.bank)}
	case !shows("amount + 1"):
		s.told = "that one call succeeded"
		if shows("outcome UNKNOWN:") {
			s.told = "that the outcome is unknown"
		}
		return move{code: "print('the sum is', amount + 1)"}
	default:
		s.remembered = shows("the sum is 42")
		return move{}
	}
}

func (s *crashStory) variables() string {
	switch {
	case s.beginnings > 1:
		return "lost: the run starts over"
	case s.remembered:
		return "came back"
	default:
		return "lost"
	}
}
