package ollama

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/bits"
	"net/http"
	"strings"
	"sync"

	"github.com/dormouse/dormouse/internal/job/tokens"
	"github.com/dormouse/dormouse/llm"
)

const (
	// smallestDefault is the context that Ollama gives on a machine with little memory.
	smallestDefault = 4096
	// assumedReply is the room left for a reply that has no limit of its own.
	assumedReply = 2048
)

// A room is one model's context, in tokens. It only grows, and by doubling, because Ollama loads the
// model again for each new size.
type room struct {
	mu       sync.Mutex
	surveyed bool
	standard int // what the server gives unasked
	maximum  int // what the model was trained for, or 0 if the server does not tell
	asked    int // 0 while the standard is enough
}

func (p *Provider) room(model string) *room {
	r, _ := p.rooms.LoadOrStore(model, &room{})
	return r.(*room)
}

// contextFor returns the context to ask for, or 0 for the server's own.
func (p *Provider) contextFor(ctx context.Context, req llm.Request) (int, error) {
	if p.contextLength > 0 {
		return p.contextLength, nil
	}
	need := tokens.Prompt(req) + cmp.Or(req.Options.MaxTokens, assumedReply)
	r := p.room(req.Model)
	if need > smallestDefault {
		if err := p.survey(ctx, req.Model); err != nil {
			return 0, err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.surveyed {
		r.grow(need)
	}
	return r.asked, nil
}

func (r *room) size() int { return max(r.standard, r.asked) }

func (r *room) grow(need int) {
	step := 1 << bits.Len(uint(need-1))
	if r.maximum > 0 {
		step = min(step, r.maximum)
	}
	if need > r.size() && step > r.size() {
		r.asked = step
	}
}

// afterOverflow handles a request that did not fit the context asked for it, so that the estimate
// was too low. If the model has more, the next attempt gets it.
func (p *Provider) afterOverflow(ctx context.Context, model string, asked int, overflow *llm.Error) error {
	if err := p.survey(ctx, model); err != nil {
		return err
	}
	r := p.room(model)
	r.mu.Lock()
	defer r.mu.Unlock()
	had := max(asked, r.standard)
	if had >= r.maximum {
		return overflow
	}
	r.grow(had + 1)
	return &llm.Error{Kind: llm.Transient, Status: overflow.Status, Message: overflow.Message + "; the next attempt asks for more context"}
}

// isFull reports whether a model has all the context that it can take.
func (p *Provider) isFull(model string) bool {
	r := p.room(model)
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.maximum > 0 && r.size() >= r.maximum
}

// survey learns a model's room, once.
func (p *Provider) survey(ctx context.Context, model string) error {
	r := p.room(model)
	r.mu.Lock()
	surveyed := r.surveyed
	r.mu.Unlock()
	if surveyed {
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
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.surveyed { // A survey that ends later may have seen what the first went on to ask for.
		r.surveyed, r.maximum, r.standard = true, maximum, cmp.Or(standard, smallestDefault)
	}
	return nil
}

func (p *Provider) maximumContext(ctx context.Context, model string) (int, error) {
	var shown struct {
		Info map[string]any `json:"model_info"`
	}
	err := p.ask(ctx, http.MethodPost, "/api/show", map[string]any{"model": model}, &shown)
	architecture, _ := shown.Info["general.architecture"].(string)
	maximum, _ := shown.Info[architecture+".context_length"].(float64)
	return int(maximum), err
}

// standardContext loads the model as the server sees fit, and looks at what it got. No route tells
// that beforehand: it follows from the server's memory, its environment and the Modelfile.
func (p *Provider) standardContext(ctx context.Context, model string) (int, error) {
	if err := p.ask(ctx, http.MethodPost, "/api/generate", map[string]any{"model": model, "stream": false}, new(any)); err != nil {
		return 0, err
	}
	var loaded struct {
		Models []struct {
			Name    string `json:"name"`
			Context int    `json:"context_length"`
		} `json:"models"`
	}
	err := p.ask(ctx, http.MethodGet, "/api/ps", nil, &loaded)
	for _, m := range loaded.Models {
		if strings.EqualFold(m.Name, model) || strings.EqualFold(m.Name, model+":latest") {
			return m.Context, nil
		}
	}
	return 0, err
}

// ask reads a route's answer, and leaves answer as it is if the server lacks the route.
func (p *Provider) ask(ctx context.Context, method, path string, question map[string]any, answer any) error {
	var body []byte
	if question != nil {
		body, _ = json.Marshal(question) // Strings and switches always encode.
	}
	req, err := p.request(ctx, method, path, body)
	if err != nil {
		return err
	}
	document, err := p.endpoint.Fetch(req)
	if refusal, ok := errors.AsType[*llm.Error](err); ok && (!refusal.Retryable() || refusal.Status == http.StatusNotImplemented) {
		if refusal.Status == http.StatusNotFound && strings.Contains(refusal.Message, "model '") {
			return err // It may yet be pulled, so nothing is to be remembered of it.
		}
		return nil
	}
	_ = json.Unmarshal(document, answer) // Anything else is not telling.
	return err
}
