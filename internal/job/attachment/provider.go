package attachment

import (
	"context"

	"github.com/dormouse/dormouse/llm"
)

// Withholding returns a provider that sends no attachment to a model whose facts say that it is to get
// only text. Models holds the facts by "provider/name".
func Withholding(name string, p llm.Provider, models map[string]llm.Facts) llm.Provider {
	return withholding{p, name, models}
}

type withholding struct {
	llm.Provider
	name   string
	models map[string]llm.Facts
}

// Admit lets the wrapped provider refuse a model, as [llm.Admit] would not see through the wrapper.
func (p withholding) Admit(model string) error { return llm.Admit(p.Provider, model) }

func (p withholding) Generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	if !p.models[p.name+"/"+req.Model].TextOnly {
		return p.Provider.Generate(ctx, req, onDelta)
	}
	req, unseen := req.TextOnly()
	response, err := p.Provider.Generate(ctx, req, onDelta)
	response.Unseen = unseen
	return response, err
}
