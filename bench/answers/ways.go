package main

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/openai"
)

// maxSteps bounds both agents. A small model that is lost repeats itself until it is stopped.
const maxSteps = 6

// A way puts a question to the model, and returns what a person who asked it would be told.
type way struct {
	ask   func(ctx context.Context, question string) (said string, _ error)
	close func()
}

var ways = map[string]func(context.Context) (way, error){
	"alone":      openAlone,
	"dormouse":   openDormouse,
	"smolagents": openSmolagents,
}

func openAlone(context.Context) (way, error) {
	provider, err := openai.New(openai.Config{BaseURL: *baseURL})
	if err != nil {
		return way{}, err
	}
	ask := func(ctx context.Context, question string) (string, error) {
		response, err := provider.Generate(ctx, llm.Request{
			Model: *model, Messages: []llm.Message{{Role: llm.RoleUser, Content: question}},
		}, nil)
		return response.Message.Content, err
	}
	return way{ask: ask, close: func() {}}, nil
}

func openDormouse(context.Context) (way, error) {
	testenv.UsePickler()
	binary, err := testenv.Build()
	if err != nil {
		return way{}, err
	}
	engine, err := testenv.StartEngine(testenv.Options{Env: []string{"OPENAI_BASE_URL=" + *baseURL}})
	if err != nil {
		return way{}, err
	}
	ask := func(ctx context.Context, question string) (string, error) {
		command := exec.CommandContext(ctx, binary, "run", "--json", "--model", "openai/"+*model,
			"--max-steps", strconv.Itoa(maxSteps), "--", question)
		command.Env, command.Dir = engine.Env, engine.Env.Home()
		output, failure := command.Output() // A turn that ends badly has a result too.
		var result api.TurnResult
		if err := json.Unmarshal(output, &result); err != nil {
			return "", fmt.Errorf("dormouse run printed no result: %w", cmp.Or(failure, err))
		}
		return strings.Join(result.Said, "\n"), nil
	}
	return way{ask: ask, close: func() { _ = engine.Close() }}, nil
}

//go:embed code_agent.py
var codeAgent string

func openSmolagents(ctx context.Context) (way, error) {
	python, err := harness.InstallPeers(ctx)
	if err != nil {
		return way{}, err
	}
	ask := func(ctx context.Context, question string) (string, error) {
		command := exec.CommandContext(ctx, python, "-c", codeAgent, *baseURL, *model, strconv.Itoa(maxSteps))
		command.Stdin, command.Stderr = strings.NewReader(question), os.Stderr
		said, err := command.Output()
		return string(said), err
	}
	return way{ask: ask, close: func() {}}, nil
}
