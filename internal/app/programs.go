package app

import (
	"context"
	"crypto/subtle"
	"errors"
	"strings"

	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/server"
	"github.com/dormouse/dormouse/internal/toolbox/program"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/mcp"
	"github.com/dormouse/dormouse/worker"
)

// programOption lets the process's worker run the agents that programs define.
func (p *process) programOption() worker.Option {
	return worker.WithPrograms(worker.Programs{
		Connections: &p.programs,
		Read: func(stored store.Agent) (worker.Agent, []program.Function, error) {
			definition, err := config.ReadDefinition(stored)
			return definition.Agent, definition.Functions, err
		},
	})
}

// agents is a process as [server.Agents].
type agents struct{ *process }

var errNoWorker = Invalidf("this console has no worker, so no program can join it: use a worker's --listen or --console-port")

func (a agents) Define(ctx context.Context, stored store.Agent, ownerToken string) error {
	_, taken := a.latest().Settings.Agents[stored.Name]
	switch {
	case a.worker == nil:
		return errNoWorker
	case !limits.IsName(stored.Name):
		return Invalidf("the agent's name %.60q is not 1 to %d bytes of plain text: pick another", stored.Name, limits.MaxNameBytes)
	case stored.Name == config.DefaultAgent:
		return Invalidf("only the config file may have the profile %q, which serves every session that names none: pick another name", stored.Name)
	case taken:
		return server.ErrAgentTaken
	}
	definition, err := config.ReadDefinition(stored)
	if err != nil {
		return Invalid(err)
	}
	if len(definition.HostKeys) > 0 && !a.isOwner(ownerToken) {
		return Invalidf("only a program of the engine's owner, on its machine, may set %s: leave that out, and give it to the engine as a flag or in its config file",
			strings.Join(definition.HostKeys, " and "))
	}
	if err := a.worker.CheckAgent(stored); err != nil {
		return Invalid(err)
	}
	return a.conn.Store.PutAgent(ctx, stored)
}

func (a agents) isOwner(given string) bool {
	token, err := a.Folder().OwnerToken()
	return err == nil && given != "" && subtle.ConstantTimeCompare([]byte(given), []byte(token)) == 1
}

func (a agents) Remove(ctx context.Context, name string) error {
	return a.conn.Store.DeleteAgent(ctx, name)
}

func (a agents) Serve(ctx context.Context, name string, accept func() (mcp.Messages, error)) error {
	if a.worker == nil {
		return errNoWorker
	}
	if _, err := a.conn.Store.Agent(ctx, name); err != nil {
		return err
	}
	messages, err := accept()
	if err != nil {
		return err
	}
	return a.programs.Serve(ctx, name, messages)
}

func (a agents) List(ctx context.Context) ([]server.Agent, error) {
	stored, err := a.conn.Store.Agents(ctx)
	if err != nil {
		return nil, err
	}
	listed := []server.Agent{}
	configured := a.latest().Settings.Agents
	for name, profile := range configured {
		listed = append(listed, server.Agent{Name: name, Model: profile.Model, Source: "config"})
	}
	for _, agent := range stored {
		if _, hidden := configured[agent.Name]; hidden {
			continue
		}
		definition, _ := config.ReadDefinition(agent) // Its turns say what is wrong with it.
		entry := server.Agent{Name: agent.Name, Model: definition.Model, Source: "program", Connected: a.programs.Check(agent.Name) == nil}
		for _, function := range definition.Functions {
			entry.Functions = append(entry.Functions, function.Name)
		}
		listed = append(listed, entry)
	}
	return listed, nil
}

// storedProfile returns the profile that a program has defined, if one has.
func (a *App) storedProfile(ctx context.Context, library store.Library, name string) (_ profile, found bool, _ error) {
	stored, err := library.Agent(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return profile{}, false, nil
	} else if err != nil {
		return profile{}, false, err
	}
	definition, _ := config.ReadDefinition(stored) // Its turn says what is wrong with it.
	return a.summarizeProfile(name, definition.Agent), true, nil
}
