package providers_test

import (
	"cmp"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
)

// setVariables hides the developer's own, and sets these.
func setVariables(t *testing.T, values map[string]string) {
	t.Helper()
	for _, builtin := range providers.Table {
		for _, name := range builtin.Set() {
			t.Setenv(name, "")
		}
	}
	for name, value := range values {
		t.Setenv(name, value)
	}
}

func TestBuiltinProvidersTakeTheirAddressesFromTheEnvironment(t *testing.T) {
	urls := func(variables map[string]string) map[string]string {
		setVariables(t, variables)
		all, err := providers.FromEnvironment()
		require.NoError(t, err)
		urls := map[string]string{}
		for name, provider := range all {
			urls[name] = provider.URL()
		}
		return urls
	}
	assert.Equal(t, map[string]string{
		"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com", "ollama": "http://127.0.0.1:11434",
	}, urls(nil))
	assert.Equal(t, map[string]string{
		"openai": "http://a/v1", "anthropic": "http://b", "ollama": "http://c:1", "google": "https://generativelanguage.googleapis.com/v1beta/openai",
	}, urls(map[string]string{"OPENAI_BASE_URL": "http://a/v1", "ANTHROPIC_BASE_URL": "http://b/v1/", "OLLAMA_HOST": "c:1", "GEMINI_API_KEY": "k"}))

	setVariables(t, map[string]string{"ANTHROPIC_BASE_URL": "example.com"})
	_, err := providers.FromEnvironment()
	assert.ErrorContains(t, err, "ANTHROPIC_BASE_URL: the base URL is not an HTTP address")
}

func TestEntryIsSentOnlyItsOwnKeyAndARefusalNamesWhereThatIsSet(t *testing.T) {
	server := modeltest.New(t, func(modeltest.Request) modeltest.Reply { return modeltest.Refusal(http.StatusUnauthorized, "No.") })
	root := strings.TrimSuffix(server.URL, "/v1")
	setVariables(t, map[string]string{
		"OPENAI_BASE_URL": server.URL, "OPENAI_API_KEY": "o", "ANTHROPIC_BASE_URL": root, "ANTHROPIC_API_KEY": "a", "OWN_KEY": "own",
	})
	for _, c := range []struct {
		name         string
		entry        providers.Entry
		api          modeltest.API
		key, setting string
	}{
		{"openai", providers.Entry{Type: providers.OpenAI}, modeltest.Chat, "Bearer o", "OPENAI_API_KEY"},
		{"openai", providers.Entry{Type: providers.OpenAI, API: "responses", RPM: 60}, modeltest.Responses, "Bearer o", "OPENAI_API_KEY"},
		{"openai", providers.Entry{Type: providers.OpenAI, BaseURL: server.URL}, modeltest.Chat, "", "providers.openai.api_key_env"},
		{"anthropic", providers.Entry{Type: providers.Anthropic}, modeltest.Messages, "a", "ANTHROPIC_API_KEY"},
		{"anthropic", providers.Entry{Type: providers.Anthropic, APIKeyEnv: "OWN_KEY"}, modeltest.Messages, "own", "OWN_KEY"},
		{"anthropic", providers.Entry{Type: providers.OpenAI, BaseURL: server.URL, APIKeyEnv: "OWN_KEY"}, modeltest.Chat, "Bearer own", "OWN_KEY"},
		{"gateway", providers.Entry{Type: providers.Anthropic, BaseURL: root}, modeltest.Messages, "", "providers.gateway.api_key_env"},
	} {
		server.Forget()
		provider, err := providers.New(c.name, c.entry)
		require.NoError(t, err)
		_, err = provider.Generate(t.Context(), llm.Request{Model: "m", Messages: []llm.Message{{Role: llm.RoleUser, Content: "hi"}}}, nil)

		assert.EqualError(t, err, "HTTP 401: No; check the API key ("+c.setting+")")
		request := server.Requests()[0]
		assert.Equal(t, c.api, request.API, c)
		assert.Equal(t, c.key, cmp.Or(request.Header.Get("Authorization"), request.Header.Get("X-Api-Key")), c)
	}
}

func TestEveryTypeCanBeCheckedAndAWrongAddressNamesItsKey(t *testing.T) {
	server := modeltest.New(t, modeltest.Script())
	for _, kind := range providers.Types() {
		provider, err := providers.New("own", providers.Entry{Type: kind, BaseURL: server.URL + "/wrong", MaxConcurrent: 1})
		require.NoError(t, err)
		checker, ok := provider.(llm.Checker)
		require.True(t, ok, kind)
		assert.ErrorContains(t, checker.Check(t.Context(), ""), "; check providers.own.base_url", kind)
	}
}
