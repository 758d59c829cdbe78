package local

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/dormouse/dormouse/llm"
)

const serverProgram = "llama-server"

// A runner is a process that has a model loaded. It takes one request at a time.
type runner interface {
	// render returns the prompt that the model's chat template makes of a conversation.
	render(context.Context, conversation) (string, error)
	generate(context.Context, llm.Request, func(llm.Delta)) (llm.Response, error)
	alive() bool
	kill()
}

// loaded is a model that is ready for requests.
type loaded struct {
	runner
	template template
}

func (p *Provider) load(ctx context.Context, model located) (loaded, error) {
	start, err := p.pickRunner(ctx, model)
	if err != nil {
		return loaded{}, err
	}
	r, device, err := start(ctx)
	if err != nil {
		return loaded{}, err
	}
	t := probeTemplate(ctx, r)
	p.notef("loaded %s (%s)", model.asked.label(), device)
	return loaded{r, t}, nil
}

// A starter loads a model, and says on what.
type starter func(context.Context) (_ runner, device string, _ error)

// pickRunner chooses the fastest way to run a model that this machine has, and installs it.
func (p *Provider) pickRunner(ctx context.Context, model located) (starter, error) {
	applied := model.Adapter != "" && !model.BaseOnly
	backend, set := "torch", torchPackages
	switch program, err := exec.LookPath(serverProgram); {
	case !model.gguf && model.LoadIn4Bit:
		set = set.with("bitsandbytes==0.50.2", "bitsandbytes")
	case !model.gguf:
	case err == nil:
		return func(ctx context.Context) (runner, string, error) { return startServer(ctx, program, model.Model) }, nil
	case p.canHaveLlama(ctx):
		backend, set = "llama_cpp", llamaPackages
	case applied:
		return nil, refusef("a GGUF LoRA needs llama.cpp: put %s on PATH, or install llama-cpp-python or a C++ compiler", serverProgram)
	default:
		p.notef("there is no llama.cpp and no way to build it, so transformers reads the GGUF file, which is slower and takes more memory: put %s on PATH", serverProgram)
		set = set.with("gguf==0.19.0", "gguf")
		model.Adapter = ""
	}
	if applied && !model.gguf {
		set.modules = append(slices.Clip(set.modules), "peft")
	}
	python, err := p.python(ctx, set)
	return func(ctx context.Context) (runner, string, error) {
		return p.startRuntime(ctx, python, backend, model.Model)
	}, err
}

func (p *Provider) canHaveLlama(ctx context.Context) bool {
	if p.config.Python != "" {
		return p.checkOwnPython(ctx, llamaPackages) == nil
	}
	return p.installed(llamaPackages) || slices.ContainsFunc([]string{os.Getenv("CXX"), "c++", "g++", "clang++"}, onPath)
}

// Status says, in a line for each kind of model, what would run it. It installs nothing.
func (p *Provider) Status(ctx context.Context) (string, error) {
	state := func(set packageSet) string {
		switch {
		case p.config.Python != "":
			return "in " + p.config.Python
		case p.installed(set):
			return "in " + p.venv(set)
		}
		return fmt.Sprintf("to be set up on first use (up to %s of disk)", humanize.Bytes(set.disk))
	}
	folders, gguf := "PyTorch, "+state(torchPackages), "transformers, which is slow: put "+serverProgram+" on PATH"
	if program, err := exec.LookPath(serverProgram); err == nil {
		gguf = program
	} else if p.canHaveLlama(ctx) {
		gguf = "llama-cpp-python, " + state(llamaPackages)
	}
	if p.config.Python != "" {
		if err := p.checkOwnPython(ctx, torchPackages); err != nil {
			return "", err
		}
	}
	lines := []string{"folders: " + folders, "GGUF: " + gguf}
	if hasCUDA() {
		lines = append(lines, "there is a CUDA driver")
	}
	return strings.Join(lines, "\n"), nil
}
