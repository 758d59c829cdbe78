package app

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/local"
)

// A process that has a worker reads its config file again when that changes. It polls, which works on every file
// system and through any link, and it takes a file only once that has stood still from one look to the next.
const (
	configPoll = 200 * time.Millisecond
	// configRetry is how often an edit that was refused is tried again. What it lacked may be no file of ours, such as a skill.
	configRetry = time.Second
	// writerPatience is how long a program may keep a changed file open for writing, before that counts as a fault.
	writerPatience = 3 * time.Second
)

// A reading is what a process has made of its config file. It never changes.
type reading struct {
	// app has the settings that are in force, and providers are the worker's own.
	app       *App
	providers map[string]llm.Provider
	// stamps are those of the files that were last read, and fault says why those were refused.
	stamps config.Stamps
	fault  string
}

// latest returns an App with the settings that are in force. The process's own stay as it started.
func (p *process) latest() *App {
	if last := p.reading.Load(); last != nil {
		return last.app
	}
	return p.App
}

// configError says why the process has refused the latest edit of its config file, or is "".
func (p *process) configError() string {
	if last := p.reading.Load(); last != nil {
		return last.fault
	}
	return ""
}

// watchConfig follows the config file until ctx ends. It always returns nil.
func (p *process) watchConfig(ctx context.Context) error {
	ticker := time.NewTicker(configPoll)
	defer ticker.Stop()
	seen := p.reading.Load().stamps
	var changedAt, triedAt time.Time
	for {
		insisted := false
		select {
		case <-ctx.Done():
			return nil
		case <-p.Reread:
			insisted = true
		case <-ticker.C:
		}
		last := p.reading.Load()
		now := last.stamps.Now()
		settled := maps.Equal(now, seen)
		if !settled {
			seen, changedAt = now, time.Now()
		}
		due := !maps.Equal(now, last.stamps) || last.fault != "" && time.Since(triedAt) > configRetry
		if !insisted && (!settled || !due) {
			continue
		}
		triedAt = time.Now()
		switch open := now.BeingWritten(); {
		case open == "" || insisted:
			p.reread(last, insisted)
		case time.Since(changedAt) > writerPatience:
			p.refuse(last, now, fmt.Errorf("a program is still writing %s: let it finish", open))
		}
	}
}

// reread gives the worker the settings that the files now have, or else keeps all as it is.
func (p *process) reread(last *reading, insisted bool) {
	settings, err := last.app.Settings.Reread(insisted)
	stamps := settings.Stamps()
	if !maps.Equal(stamps, stamps.Now()) { // One changed as it was read, and the next look will find that.
		return
	}
	if err != nil {
		p.refuse(last, stamps, err)
		return
	}
	var notes []string // An edit that is refused is tried many times, and has no need of them.
	trial := p.with(settings)
	trial.Notify = func(text string) { notes = append(notes, text) }
	providers, err := p.reconfigure(trial, last)
	if err != nil {
		p.refuse(last, stamps, err)
		return
	}
	p.publish(&reading{app: p.with(settings), providers: providers, stamps: stamps})
	p.Notef("read %s again", settings.File())
	for _, note := range notes {
		p.Notify(note)
	}
	if len(settings.Restart) > 0 {
		p.Warnf("%s: start this process again", needsRestart(settings.File(), settings.Restart))
	}
}

func needsRestart(file string, keys []string) string {
	return fmt.Sprintf("the change to %s in %s needs a restart", strings.Join(keys, " and "), file)
}

// with returns an App that has other settings.
func (a *App) with(settings *config.Settings) *App {
	other := *a
	other.Settings = settings
	return &other
}

// reconfigure has the worker take an App's settings, and returns the providers that it then has.
func (p *process) reconfigure(next *App, last *reading) (map[string]llm.Provider, error) {
	if err := checkNewPythons(next.Settings, last.app.Settings); err != nil {
		return nil, err
	}
	providers, err := next.ownProviders()
	if err != nil {
		return nil, err
	}
	for name, old := range last.providers { // A provider remembers its rate limits, or has its models loaded.
		entry, named := next.Settings.Providers[name]
		if loaded, isLocal := old.(*local.Provider); isLocal && !named {
			providers[name] = loaded.WithModels(next.localModels(next.newConn()))
		} else if named && reflect.DeepEqual(entry, last.app.Settings.Providers[name]) {
			providers[name] = old
		}
	}
	options, err := p.workerOptions(next, providers)
	if err != nil {
		return nil, err
	}
	if err := p.worker.Reconfigure(next.workerConfig(), options...); err != nil {
		return nil, fmt.Errorf("config file %s: %w", next.Settings.File(), err)
	}
	return providers, nil
}

// checkNewPythons refuses an edit that names an interpreter which is not there. A worker may start without one, but
// a typing mistake must not take it from sessions that are at work.
func checkNewPythons(next, old *config.Settings) error {
	check := func(key, python, before string) error {
		if python == "" || python == before {
			return nil
		}
		if _, err := exec.LookPath(python); err != nil {
			return fmt.Errorf("%s in %s: %w: name a Python that is installed", key, next.File(), err)
		}
		return nil
	}
	err := check("python", next.Python, old.Python)
	for _, name := range slices.Sorted(maps.Keys(next.Agents)) {
		err = cmp.Or(err, check("agents."+name+".python", next.Agents[name].Python, old.Agents[name].Python))
	}
	return err
}

// refuse keeps the settings that are in force, and says why, once.
func (p *process) refuse(last *reading, stamps config.Stamps, fault error) {
	if fault.Error() == last.fault && maps.Equal(stamps, last.stamps) {
		return
	}
	p.publish(&reading{app: last.app, providers: last.providers, stamps: stamps, fault: fault.Error()})
	p.Logger.Error("the config stays as it was", "error", fault)
}

// publish makes a reading the latest, for the HTTP API and for commands.
func (p *process) publish(next *reading) {
	p.reading.Store(next)
	if p.monitor != nil {
		p.monitor.SetOldConfig(next.fault != "")
	}
	if p.claim == nil {
		return
	}
	err := p.claim.Update(func(state *daemon.State) {
		next.app.describeWorker(state)
		state.Config.Stamps, state.Config.Error = next.stamps, next.fault
	})
	if err != nil {
		p.Logger.Warn("commands cannot learn that the config file was read again", "error", err)
	}
}
