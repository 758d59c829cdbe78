package openai

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	goopenai "github.com/sashabaranov/go-openai"

	"github.com/dormouse/dormouse/llm"
)

// Check implements [llm.Checker], by the server's list of models.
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
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.endpoint.URL.JoinPath("models").String(), nil)
	if err != nil {
		return err
	}
	if p.key != "" {
		req.Header.Set("Authorization", "Bearer "+p.key)
	}
	maps.Copy(req.Header, p.header)
	body, err := p.endpoint.Fetch(req)
	if err != nil {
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
