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
	if err := p.checkVersion(ctx); err != nil || model == "" {
		return err
	}
	body, err := json.Marshal(map[string]string{"model": model})
	if err != nil {
		return err
	}
	call, err := p.open(ctx, http.MethodPost, "/api/show", body)
	if err != nil {
		return err
	}
	call.Close()
	return nil
}
