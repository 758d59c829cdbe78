package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/data/retention"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/store"
)

var monthSteps = flag.Int("month-steps", 5000, "how many steps the watcher takes")

// contextWindow is so small that the steps timed at each end span several compactions.
const contextWindow = 4000

const monthConfig = `
models: {openai/instant: {context_window: %d}}
http: {shop: {base_url: %q}}
agents: {watcher: {tools: [shop], budget: {tokens: 100000000, per: 1d}}}
`

// watchCell is each of the watcher's steps. Its condition holds at the first check, which compresses
// the wait: 5,000 that ran their time would take 30 days.
const watchCell = `health = (await tools.shop.get("/health"))["json"]
await local.send(f"Look %d: {health}")
await runtime.wait(518, "the shop", until=lambda: health["healthy"])`

// measureMonth takes one watcher through a month's steps, and compares the last with the first.
func measureMonth(ctx context.Context) error {
	if *monthSteps < 2*steps {
		return fmt.Errorf("-month-steps is %d: give at least %d", *monthSteps, 2*steps)
	}
	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"healthy": true}`)
	}))
	defer shop.Close()
	dir, err := os.MkdirTemp("", "month")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	config := filepath.Join(dir, "config.yaml")
	if err := os.WriteFile(config, fmt.Appendf(nil, monthConfig, contextWindow, shop.URL), 0o600); err != nil {
		return err
	}

	w := new(watcher)
	w.model = modeltest.Start(w.respond)
	return withRig(ctx, w.model, func(r *rig) error {
		ended := make(chan error, 1)
		go func() {
			ended <- r.turn(ctx, "watcher", api.TurnInput{Agent: "watcher", Prompt: "Watch the shop."}, api.StatusCompleted)
		}()
		var memory [2]float64
		for i, step := range []int{warmUp + steps, warmUp + *monthSteps} {
			// The whole of it may take longer than one call of until allows.
			for taken := w.taken(); taken < step && len(ended) == 0; taken = w.taken() {
				if err := harness.Until(ctx, func() (bool, error) { return w.taken() > taken || len(ended) > 0, nil }); err != nil {
					return err
				}
			}
			memory[i], err = residentMB(r.Engine)
			if err != nil {
				return err
			}
		}
		if err := <-ended; err != nil {
			return err
		}
		history, err := harness.MeasureHistory(ctx, r.Temporal, "watcher")
		if err := errors.Join(err, r.checkWaits(ctx, "watcher", warmUp+*monthSteps)); err != nil {
			return err
		}
		w.report()
		fmt.Printf("the longest history of one run had %d events, in %d runs\n", history.Longest, history.Runs)
		fmt.Printf("serve held %.0f MB after the first %d steps, and %.0f MB after the last\n", memory[0], steps, memory[1])
		return r.measurePruning(ctx)
	}, "--config", config)
}

// measurePruning prunes all that it can of the watcher's transcript, while its engine runs.
func (r *rig) measurePruning(ctx context.Context) error {
	deleter := retention.Deleter{Store: r.Store}
	policy := retention.Policy{OlderThan: time.Hour, Now: time.Now()}
	var megabytes [2]float64
	for i := range megabytes { // The first time nothing is old, and the file is only tidied.
		began := time.Now()
		report, err := deleter.PruneTranscripts(ctx, policy)
		if err != nil {
			return err
		}
		for _, pruned := range report.Transcripts {
			fmt.Printf("pruning %d events took %.1f s\n", pruned.Events, time.Since(began).Seconds())
		}
		file, err := os.Stat(filepath.Join(r.DataDir, "store.db"))
		if err != nil {
			return err
		}
		megabytes[i] = float64(file.Size()) / 1e6
		policy.OlderThan = 0
	}
	fmt.Printf("the store had %.1f MB before that, and %.1f MB after\n", megabytes[0], megabytes[1])
	return nil
}

// watcher is the model, and notes when each step starts.
type watcher struct {
	model *modeltest.Server

	mu           sync.Mutex
	ticks        []time.Time
	summaries    int
	largestBytes int
}

func (w *watcher) respond(r modeltest.Request) modeltest.Reply {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.model.Forget()
	w.largestBytes = max(w.largestBytes, len(r.Body))
	if len(r.Tools) == 0 {
		w.summaries++
		return modeltest.Text(strings.Repeat("The shop has been healthy. ", 30))
	}
	w.ticks = append(w.ticks, time.Now())
	if len(w.ticks) > warmUp+*monthSteps {
		return modeltest.Text("The month is over.")
	}
	return modeltest.Code(fmt.Sprintf(watchCell, len(w.ticks)))
}

func (w *watcher) taken() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.ticks)
}

func (w *watcher) report() {
	w.mu.Lock()
	defer w.mu.Unlock()
	var times harness.Samples
	for i := warmUp + 1; i < len(w.ticks); i++ {
		times.Add(w.ticks[i].Sub(w.ticks[i-1]))
	}
	first, last := times[:steps], times[len(times)-steps:]
	fmt.Printf("a watcher took %d steps, after %d to warm up; one round, with the median of the steps\n", len(times), warmUp)
	first.Report(fmt.Sprintf("a step and its wait, in the first %d", steps), "ms", 0)
	last.Report(fmt.Sprintf("a step and its wait, in the last %d", steps), "ms", 0)
	harness.Samples{last.Median() / first.Median()}.Report("the last, against the first", "x", 1.2)
	fmt.Printf("the largest request had %d bytes, with a window of %d tokens and %d compactions\n", w.largestBytes, contextWindow, w.summaries)
}

// checkWaits makes sure that the cells did their work, since one that raises is quicker.
func (r *rig) checkWaits(ctx context.Context, session string, want int) error {
	events, err := r.Store.Events(ctx, session, 0, math.MaxInt32)
	if err != nil {
		return err
	}
	waits := 0
	for _, event := range events {
		if result, ok := event.Body.(store.ToolResult); ok && result.Wait != nil {
			waits++
		}
	}
	if waits != want {
		return fmt.Errorf("%d cells got as far as their wait, not %d", waits, want)
	}
	return nil
}
