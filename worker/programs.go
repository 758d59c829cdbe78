package worker

import (
	"context"
	"fmt"
	"sync"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/job"
	"github.com/dormouse/dormouse/internal/toolbox"
	"github.com/dormouse/dormouse/internal/toolbox/program"
	"github.com/dormouse/dormouse/store"
)

// Programs is how a worker runs the agents that programs have defined over the HTTP API. It is for dormouse's own
// command, which has that API.
type Programs struct {
	// Read turns a stored definition into a profile and its functions.
	Read        func(store.Agent) (Agent, []program.Function, error)
	Connections *program.Connections
}

// WithPrograms has the worker look in the store for each profile that it was not given.
func WithPrograms(programs Programs) Option {
	return Option{func(p *parts) { p.programs = &programs }}
}

// CheckAgent says why the worker could not run a program's agent.
func (w *Worker) CheckAgent(stored store.Agent) error {
	_, err := w.latest.Load().programProfile(stored)
	return err
}

// programProfiles has, by name, the profile of the definition that a generation last read.
type programProfiles struct {
	mu     sync.Mutex
	byName map[string]builtProfile
}

type builtProfile struct {
	definition store.JSON
	profile    agent.Profile
}

// findStored returns the agent's [agent.Config.FindStored]. That reads the store each time, as the program may have
// changed its definition through another worker.
func (g *generation) findStored(s store.Library) func(context.Context, string) (agent.Profile, error) {
	return func(ctx context.Context, name string) (agent.Profile, error) {
		if g.programs == nil {
			return agent.Profile{}, store.ErrNotFound
		}
		stored, err := s.Agent(ctx, name)
		if err != nil {
			return agent.Profile{}, err
		}
		profile, err := g.programProfile(stored)
		if err != nil {
			return profile, &job.InputError{Key: "agent", Problem: fmt.Sprintf("this worker cannot run %q as its program defined it: %v", name, err)}
		}
		return profile, nil
	}
}

func (g *generation) programProfile(stored store.Agent) (agent.Profile, error) {
	g.built.mu.Lock()
	defer g.built.mu.Unlock()
	if last, ok := g.built.byName[stored.Name]; ok && last.definition == stored.Definition {
		return last.profile, nil
	}
	given, functions, err := g.programs.Read(stored)
	if err != nil {
		return agent.Profile{}, err
	}
	spawn := given.Spawn
	given.Spawn = nil // The program may define those next.
	profile, err := g.newProfile(stored.Name, given)
	if err != nil {
		return agent.Profile{}, err
	}
	profile.Spawn = spawn
	profile.Grant.Program, err = toolbox.NewProgram(g.programs.Connections, stored.Name, functions)
	if err != nil {
		return agent.Profile{}, err
	}
	if g.built.byName == nil {
		g.built.byName = map[string]builtProfile{}
	}
	g.built.byName[stored.Name] = builtProfile{stored.Definition, profile}
	return profile, nil
}
