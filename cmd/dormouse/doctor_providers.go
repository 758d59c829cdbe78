package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/dormouse/dormouse/internal/providers"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/llm"
)

// examineProviders asks each server that the config file or a variable sets up whether it answers, and takes
// the key. One that only a variable sets up may be meant for another program, so its fault is a warning.
func (a *cli) examineProviders(ctx context.Context) render.Check {
	if _, err := providers.FromEnvironment(); err != nil { // No worker would start.
		return failed(err)
	}
	entries := map[string]providers.Entry{}
	for _, builtin := range providers.Table {
		if len(builtin.Set()) > 0 {
			entries[builtin.Name] = providers.Entry{Type: builtin.Type}
		}
	}
	maps.Copy(entries, a.settings.Providers)
	if len(entries) == 0 {
		return passed("none is set up: for a hosted model, set OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY")
	}

	names := slices.Sorted(maps.Keys(entries))
	lines, faults := make([]string, len(names)), make([]error, len(names))
	var checking sync.WaitGroup
	for i, name := range names {
		checking.Go(func() { lines[i], faults[i] = probeProvider(ctx, name, entries[name]) })
	}
	checking.Wait()

	status := render.CheckOK
	for i, name := range names {
		_, named := a.settings.Providers[name]
		switch {
		case faults[i] == nil:
			continue
		case named:
			status = render.CheckFail
		case status == render.CheckOK:
			status = render.CheckWarn
		}
		lines[i] = fmt.Sprintf("%s: %v", name, faults[i])
	}
	return render.Check{Status: status, Detail: strings.Join(lines, "\n")}
}

func probeProvider(ctx context.Context, name string, entry providers.Entry) (line string, _ error) {
	provider, err := providers.New(name, entry)
	if err != nil {
		return "", err
	}
	if checker, ok := provider.(llm.Checker); ok {
		err = checker.Check(ctx, "")
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%s did not answer in %v; check that address, and any proxy", provider.URL(), checkTimeout)
	}
	return name + " answers at " + provider.URL(), err
}
