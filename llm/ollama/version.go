package ollama

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/dormouse/dormouse/llm"
)

// checkVersion refuses a server from before 0.12.6, which would ignore our
// "truncate": false and trim the prompt anyway.
func (p *Provider) checkVersion(ctx context.Context) error {
	if p.versionOK.Load() {
		return nil
	}
	version, err := p.version(ctx)
	if err != nil {
		return err
	}
	parts := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &parts[0], &parts[1], &parts[2])
	// A build from source says 0.0.0, and a proxy may say nothing. Trust those.
	if slices.Max(parts) > 0 && slices.Compare(parts, []int{0, 12, 6}) < 0 {
		return &llm.Error{Kind: llm.Permanent,
			Message: "Ollama " + version + " trims long prompts in silence; upgrade it to 0.12.6 or later"}
	}
	p.versionOK.Store(true)
	return nil
}

// version returns "" for a server that does not tell.
func (p *Provider) version(ctx context.Context) (string, error) {
	call, err := p.open(ctx, http.MethodGet, "/api/version", nil)
	if refusal, ok := errors.AsType[*llm.Error](err); ok && !refusal.Retryable() {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer call.Close()

	line, err := call.Line()
	if err != nil {
		return "", err
	}
	call.Drain()
	var answer struct{ Version string }
	_ = json.Unmarshal(line, &answer) // Anything else is not telling.
	return answer.Version, nil
}
