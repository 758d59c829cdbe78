package ollama

import (
	"cmp"
	"context"
	"math/bits"
	"strings"
	"sync"

	"github.com/dormouse/dormouse/internal/job/tokens"
	"github.com/dormouse/dormouse/llm"
)

const (
	// smallestDefault is the context that Ollama gives on a machine with little memory.
	smallestDefault = 4096
	// assumedReply is the space left for a reply that has no limit of its own.
	assumedReply = 2048
)

// A window is one model's context, in tokens. It only grows, and by doubling, because Ollama loads the
// model again for each new size.
type window struct {
	mu       sync.Mutex
	measured bool
	standard int // The server gives this much unasked.
	maximum  int // The model was trained for this much. It is 0 if the server does not tell.
	asked    int // It is 0 while the standard is enough.
}

func (p *Provider) window(model string) *window {
	w, _ := p.windows.LoadOrStore(model, &window{})
	return w.(*window)
}

// contextFor returns the context to ask for, or 0 for the server's own.
func (p *Provider) contextFor(ctx context.Context, req llm.Request) (int, error) {
	if p.contextLength > 0 {
		return p.contextLength, nil
	}
	need := tokens.Prompt(req) + cmp.Or(req.Options.MaxTokens, assumedReply)
	w := p.window(req.Model)
	if need > smallestDefault {
		if err := p.measure(ctx, req.Model); err != nil {
			return 0, err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.measured {
		w.grow(need)
	}
	return w.asked, nil
}

func (w *window) size() int { return max(w.standard, w.asked) }

func (w *window) grow(need int) {
	step := 1 << bits.Len(uint(need-1))
	if w.maximum > 0 {
		step = min(step, w.maximum)
	}
	if need > w.size() && step > w.size() {
		w.asked = step
	}
}

// afterOverflow handles a request that did not fit the context asked for it, so that the estimate
// was too low. If the model has more, the next attempt gets it.
func (p *Provider) afterOverflow(ctx context.Context, model string, asked int, overflow *llm.Error) error {
	if err := p.measure(ctx, model); err != nil {
		return err
	}
	w := p.window(model)
	w.mu.Lock()
	defer w.mu.Unlock()
	had := max(asked, w.standard)
	if had >= w.maximum {
		return overflow
	}
	w.grow(had + 1)
	return &llm.Error{Kind: llm.Transient, Status: overflow.Status, Message: overflow.Message + "; the next attempt asks for more context"}
}

// isFull reports whether a model has all the context that it can take.
func (p *Provider) isFull(model string) bool {
	w := p.window(model)
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.maximum > 0 && w.size() >= w.maximum
}

// measure learns the sizes of a model's window, once.
func (p *Provider) measure(ctx context.Context, model string) error {
	w := p.window(model)
	w.mu.Lock()
	measured := w.measured
	w.mu.Unlock()
	if measured {
		return nil
	}
	maximum, err := p.maximumContext(ctx, model)
	if err != nil {
		return err
	}
	standard, err := p.standardContext(ctx, model)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.measured { // A call that ends later may have seen what the first went on to ask for.
		w.measured = true
		w.maximum = maximum
		w.standard = cmp.Or(standard, smallestDefault)
	}
	return nil
}

func (p *Provider) maximumContext(ctx context.Context, model string) (int, error) {
	var shown struct {
		Info map[string]any `json:"model_info"`
	}
	err := p.ask(ctx, "api/show", object{"model": model}, &shown)
	architecture, _ := shown.Info["general.architecture"].(string)
	maximum, _ := shown.Info[architecture+".context_length"].(float64)
	return int(maximum), err
}

// standardContext loads the model as the server sees fit, and looks at what it got. No route tells
// that beforehand: it follows from the server's memory, its environment and the Modelfile.
func (p *Provider) standardContext(ctx context.Context, model string) (int, error) {
	if err := p.ask(ctx, "api/generate", object{"model": model, "stream": false}, new(any)); err != nil {
		return 0, err
	}
	var loaded struct {
		Models []struct {
			Name    string `json:"name"`
			Context int    `json:"context_length"`
		} `json:"models"`
	}
	err := p.ask(ctx, "api/ps", nil, &loaded)
	for _, m := range loaded.Models {
		if strings.EqualFold(m.Name, model) || strings.EqualFold(m.Name, model+":latest") {
			return m.Context, nil
		}
	}
	return 0, err
}
