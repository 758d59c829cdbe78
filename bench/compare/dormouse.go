package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"syscall"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
)

// summaryRequest is in dormouse's requests for a summary, and in no step's.
const summaryRequest = "You write the memory of an agent"

const summarySchema = `{"type": "object", "properties": {"summary": {"type": "string"}}, "required": ["summary"]}`

// serving is `dormouse serve`, with the sandbox on.
type serving struct {
	*harness.Rig
	gotToken func()
}

func startDormouse(ctx context.Context, h *heat) (runner, error) {
	var options testenv.Options
	switch h.need {
	case toRun:
		options.Args = []string{"--max-kernels", strconv.Itoa(crowd + 1)}
	case toCompact:
		options.Config = "models: {openai/instant: {context_window: 8000}}"
	case toRecover:
		options.Args = []string{"--network", "all"} // The effect is a request to this host.
	}
	rig, err := h.startRig(ctx, options)
	return serving{rig, h.gotToken}, err
}

func (s serving) order(ctx context.Context, verb, agent, prompt string) (err error) {
	var turn *starter.Turn
	switch verb {
	case "chain":
		return s.chain(ctx, agent, prompt)
	case "wake":
		turn, err = s.Agents.Wake(ctx, agent, api.Wake{Text: prompt})
	case "resume":
		turn, err = s.Agents.Attach(ctx, agent)
	default:
		turn, err = s.Agents.Start(ctx, agent, api.TurnInput{Prompt: prompt, MaxSteps: math.MaxInt32})
	}
	switch {
	case err != nil || verb == "start" || verb == "wake":
	case verb == "follow":
		_, err = turn.Follow(ctx, func(update starter.Update) {
			if update.Chunk != nil {
				s.gotToken()
			}
		})
	default:
		_, err = turn.Result(ctx)
	}
	return err
}

func (s serving) chain(ctx context.Context, id, prompt string) error {
	chain := api.Chain{Name: id}
	for n, sentence := range strings.Split(prompt, ". ") {
		template := api.Template{Name: fmt.Sprint("task-", n), UserPromptDefault: sentence}
		chain.Tasks = append(chain.Tasks, api.Task{Template: &template, ResultSchema: json.RawMessage(summarySchema)})
	}
	run, err := s.Agents.StartChain(ctx, id, api.ChainInput{Chain: &chain})
	if err == nil {
		_, err = run.Result(ctx)
	}
	return err
}

func (s serving) crash(context.Context) error {
	pythons, err := s.Pythons()
	s.Kill()
	for _, pid := range pythons {
		_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended with another.
	}
	return errors.Join(err, s.Restart())
}

// Close leaves the rig to the heat.
func (serving) Close() error { return nil }

// emptySteps is the floor, whose steps take the model's moves but make no request.
type emptySteps struct{ *harness.Floor }

func startFloor(ctx context.Context, h *heat) (runner, error) {
	rig, err := h.startRig(ctx, testenv.Options{})
	if err != nil {
		return nil, err
	}
	empty, err := rig.StartFloor(func(agent string) bool { return h.model.next(agent, nil).code != "" })
	return emptySteps{empty}, err
}

func (e emptySteps) order(ctx context.Context, _, agent, _ string) error { return e.Run(ctx, agent) }
func (emptySteps) crash(context.Context) error                           { return errors.ErrUnsupported }

func (e emptySteps) Close() error {
	e.Stop()
	return nil
}
