package ollama

import (
	"context"
	"encoding/json"
	"net/http"
)

// Check implements [llm.Checker]. It does not load the model. An empty name checks the server alone.
func (p *Provider) Check(ctx context.Context, model string) error {
	if err := p.check(ctx, model); err != nil {
		return p.endpoint.Explain(ctx, model, err)
	}
	return nil
}

func (p *Provider) check(ctx context.Context, model string) error {
	if err := p.checkVersion(ctx); err != nil {
		return err
	}
	if model == "" { // A server need not tell its version, so only another request shows that it is Ollama.
		return p.probe(ctx, http.MethodGet, "/api/tags", nil)
	}
	body, err := json.Marshal(map[string]string{"model": model})
	if err != nil {
		return err
	}
	return p.probe(ctx, http.MethodPost, "/api/show", body)
}

// probe makes a request for its status alone.
func (p *Provider) probe(ctx context.Context, method, path string, body []byte) error {
	call, err := p.open(ctx, method, path, body)
	if err != nil {
		return err
	}
	call.Close()
	return nil
}
