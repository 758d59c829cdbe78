package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/testkit/longsession"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

const (
	listedSessions = 50_000
	listedRows     = 100_000
)

// measureLists times one page of each long list over HTTP.
func measureLists(ctx context.Context) error {
	model := modeltest.Instant(func(int) modeltest.Reply { return modeltest.Text("Done.") })
	return withRig(ctx, model, func(r *rig) error {
		if err := fillLists(ctx, r.Store); err != nil {
			return err
		}
		for _, path := range []string{
			"/sessions", "/sessions?order=updated", "/sessions?status=failed", "/sessions?q=absent",
			"/sessions/long/transcript?tail=true", "/runs", "/batches", "/batches/big/rows", "/batches/big/rows?status=failed",
		} {
			var page harness.Samples
			for range *rounds {
				began := time.Now()
				if err := fetch(ctx, r.ConsoleURL+"/v1"+path); err != nil {
					return err
				}
				page.Add(time.Since(began))
			}
			page.Report("GET "+path, "ms", 0)
		}
		return nil
	})
}

// fillLists stores as many runs as sessions, a long session, and a batch of which only the last row has failed.
func fillLists(ctx context.Context, s store.Store) error {
	ended := func(run *store.Run) error {
		run.Chain = api.Chain{Name: "summary", Status: api.StatusCompleted}
		if run.ID == "big" {
			run.Concurrency = 8
		}
		return nil
	}
	if _, err := s.UpdateRun(ctx, store.RunKey{ID: "big"}, ended); err != nil {
		return err
	}
	for i := range listedSessions {
		name := fmt.Sprint("ticket-", i)
		profile := store.Profile{Model: "openai/bench", Agent: "support", Context: api.NewContext(map[string]string{"customer": fmt.Sprint("c", i)})}
		if _, err := s.Claim(ctx, name, "run", profile); err != nil {
			return err
		}
		if _, err := s.Append(ctx, store.Commit{Fence: store.Fence{Session: name, Run: "run"}, State: &api.State{Status: api.StatusCompleted}}); err != nil {
			return err
		}
		if _, err := s.UpdateRun(ctx, store.RunKey{ID: fmt.Sprint("run-", i)}, ended); err != nil {
			return err
		}
	}
	rows := make([]store.Run, listedRows)
	for i := range rows {
		rows[i] = store.Run{RunKey: store.RunKey{ID: "big", Row: i + 1}, Vars: api.Vars{"text": "Where is my order?"}, Chain: api.Chain{Status: api.StatusCompleted}}
	}
	rows[listedRows-1].Chain.Status = api.StatusFailed
	if err := s.AddRows(ctx, rows); err != nil {
		return err
	}
	return longsession.Write(ctx, s, "long", 10_000)
}

func fetch(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", address, body)
	}
	return err
}
