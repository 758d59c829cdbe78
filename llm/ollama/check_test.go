package ollama_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/llm/ollama"
)

func TestCheckAsksAfterTheModelWithoutRunningIt(t *testing.T) {
	for name, c := range map[string]struct{ version, model, want string }{
		"pulled":        {"0.24.0", "qwen3", ""},
		"not pulled":    {"0.24.0", "llama3", "ollama pull llama3"},
		"an old server": {"0.12.5", "qwen3", "upgrade it to 0.12.6"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/api/version" {
					fmt.Fprintf(w, `{"version":%q}`, c.version)
					return
				}
				assert.Equal(t, "POST /api/show", r.Method+" "+r.URL.Path)
				var asked struct{ Model string }
				assert.NoError(t, json.NewDecoder(r.Body).Decode(&asked))
				if asked.Model != "qwen3" {
					http.Error(w, `{"error":"model '`+asked.Model+`' not found"}`, http.StatusNotFound)
				}
			}))
			defer server.Close()
			p, err := ollama.New(ollama.Config{Host: server.URL})
			require.NoError(t, err)

			if err := p.Check(t.Context(), c.model); c.want == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.want)
			}
		})
	}
}
