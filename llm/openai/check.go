package openai

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	goopenai "github.com/sashabaranov/go-openai"

	"github.com/dormouse/dormouse/llm"
)

// Check implements [llm.Checker], by the server's list of models. An empty name checks the key alone.
func (p *Provider) Check(ctx context.Context, model string) error {
	if err := p.check(ctx, model); err != nil {
		return p.endpoint.Explain(ctx, model, err)
	}
	return nil
}

func (p *Provider) check(ctx context.Context, model string) error {
	if err := p.checkKey(); err != nil {
		return err
	}
	body, err := p.endpoint.Get(ctx, "models")
	if err != nil || model == "" || isAzure(p.endpoint.URL.Hostname()) { // Azure lists no deployments.
		return err
	}
	var list goopenai.ModelsList
	_ = json.Unmarshal(body, &list) // A list that cannot be read rules no model out.

	// Some servers list a model under a folder, as in models/NAME.
	matches := func(m goopenai.Model) bool { return m.ID == model || strings.HasSuffix(m.ID, "/"+model) }
	// A server with one model, such as llama.cpp, answers to any name.
	if len(list.Models) > 1 && !slices.ContainsFunc(list.Models, matches) {
		return &llm.Error{Kind: llm.Permanent, Message: fmt.Sprintf(
			"the server does not list %q; pick one that it has, such as %q", model, list.Models[0].ID)}
	}
	return nil
}
