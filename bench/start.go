package main

import (
	"context"
	"errors"
	"time"

	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// settling is how long a new engine is left alone before it counts as idle.
const settling = 3 * time.Second

// measureStart times serve from its start to its "ready" line, on a new data folder each time.
func measureStart(context.Context) error {
	if _, err := testenv.Build(); err != nil {
		return err
	}
	var ready, memory harness.Samples
	for range *rounds {
		began := time.Now()
		engine, err := testenv.StartEngine(testenv.Options{})
		if err != nil {
			return err
		}
		ready.Add(time.Since(began))
		time.Sleep(settling)
		resident, err := residentMB(engine)
		if err := errors.Join(err, engine.Close()); err != nil {
			return err
		}
		memory = append(memory, resident)
	}
	ready.Report("serve, from start to ready", "ms", 2000)
	memory.Report("an idle serve", "MB", 250)
	return nil
}
