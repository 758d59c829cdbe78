package openai_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/llm/openai"
)

func TestCheckGoesByTheListOfModels(t *testing.T) {
	const key = "sk-0123456789"
	for name, c := range map[string]struct {
		status     int
		body, want string
	}{
		"listed":                {200, `{"data":[{"id":"small"},{"id":"mini"}]}`, ""},
		"listed under a folder": {200, `{"data":[{"id":"small"},{"id":"models/mini"}]}`, ""},
		"the only model":        {200, `{"data":[{"id":"model.gguf"}]}`, ""},
		"an unreadable list":    {200, `ok`, ""},
		"not listed":            {200, `{"data":[{"id":"small"},{"id":"large"}]}`, `does not list "mini"; pick one that it has, such as "small"`},
		"the end of a name":     {200, `{"data":[{"id":"small"},{"id":"gpt-4o-mini"}]}`, `does not list "mini"`},
		"a bad key":             {401, `{"error":{"message":"Incorrect API key: ` + key + `"}}`, "Incorrect API key: [redacted]"},
	} {
		t.Run(name, func(t *testing.T) {
			url := serve(t, func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(t, "GET /v1/models", r.Method+" "+r.URL.Path)
				assert.Equal(t, "Bearer "+key, r.Header.Get("Authorization"))
				w.WriteHeader(c.status)
				send(w, c.body)
			})
			err := provider(t, openai.Config{BaseURL: url + "/v1", APIKey: key}).Check(t.Context(), "mini")
			if c.want == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.want)
			}
		})
	}
}
