package main

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/local"
)

//go:embed local.py
var plainGenerate string

var replyTokens = flag.Int("tokens", 128, "how long a reply the local measurement asks for")

// A writer replies to a prompt, and returns its tokens a second, with the time to read the prompt.
type writer func(prompt string) (float64, error)

// measureLocal runs one small model in three ways, in turn, so that the machine's mood is the same
// for each. The first round, which loads them, does not count.
func measureLocal(ctx context.Context) error {
	model, ok := testenv.FindLocalModel()
	if !ok {
		fmt.Println(`local: skipped; run eval "$(.ci/install)" for its model`)
		return nil
	}
	dir, err := os.MkdirTemp("", "dormouse-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	provider := local.New(local.Config{Dir: dir, Python: model.Python, Models: map[string]local.Model{
		"folder": {Path: model.Base}, "gguf": {Path: model.GGUF},
	}})
	defer provider.Close()
	plain, stop, err := startPlain(ctx, model)
	if err != nil {
		return err
	}
	defer stop()

	ways := []struct {
		name   string
		write  writer
		target float64
		speeds harness.Samples
	}{
		{name: "transformers.generate, float32", write: plain},
		{name: "local, the same folder", write: localWriter(ctx, provider, "folder"), target: 1},
		{name: "local, its GGUF at 8 bits", write: localWriter(ctx, provider, "gguf"), target: 2},
	}
	for round := range *rounds + 1 {
		for i := range ways {
			speed, err := ways[i].write(fmt.Sprintf("%d mice lived in a wood. Write a long story about them.", round+2))
			if err != nil {
				return fmt.Errorf("%s: %w", ways[i].name, err)
			}
			if round > 0 {
				ways[i].speeds = append(ways[i].speeds, speed)
			}
		}
	}
	for _, way := range ways {
		way.speeds.Report(way.name, "tokens/s", 0)
		if way.target > 0 {
			fmt.Printf("  %.2f times as fast; the target is %g\n", way.speeds.Median()/ways[0].speeds.Median(), way.target)
		}
	}
	return nil
}

func localWriter(ctx context.Context, provider llm.Provider, model string) writer {
	return func(prompt string) (float64, error) {
		began := time.Now()
		response, err := provider.Generate(ctx, llm.Request{
			Model: model, Messages: []llm.Message{{Role: llm.RoleUser, Content: prompt}},
			Options: llm.Options{Temperature: new(0.0), MaxTokens: *replyTokens},
		}, nil)
		if err != nil {
			return 0, err
		}
		return float64(response.Usage.OutputTokens) / time.Since(began).Seconds(), nil
	}
}

func startPlain(ctx context.Context, model testenv.LocalModel) (_ writer, stop func(), _ error) {
	cmd := exec.CommandContext(ctx, model.Python, "-c", plainGenerate, model.Base, strconv.Itoa(*replyTokens))
	cmd.Env, cmd.Stderr = append(os.Environ(), "HF_HUB_DISABLE_PROGRESS_BARS=1"), os.Stderr
	prompts, err := cmd.StdinPipe()
	if err != nil {
		return nil, nil, err
	}
	speeds, err := cmd.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	write := func(prompt string) (speed float64, err error) {
		_, err = io.WriteString(prompts, prompt+"\n")
		if err == nil {
			_, err = fmt.Fscanln(speeds, &speed)
		}
		return speed, err
	}
	return write, func() { _ = prompts.Close(); _ = cmd.Wait() }, cmd.Start()
}
