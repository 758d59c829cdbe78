package modeltest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/anthropic"
	"github.com/dormouse/dormouse/llm/openai"
)

// An API is a protocol that the stand-in speaks. One server speaks them all, each at its own path.
type API string

// The APIs.
const (
	Chat      API = "chat"
	Responses API = "responses"
	Messages  API = "messages"
)

var apis = []API{Chat, Responses, Messages}

// EachAPI makes t parallel, and runs a test once for each API, as a subtest of that name.
func EachAPI(t *testing.T, test func(*testing.T)) {
	t.Helper()
	t.Parallel()
	for _, api := range apis {
		t.Run(string(api), test)
	}
}

// APIOf returns the API that [EachAPI] runs a test on. For any other test it is [Chat].
func APIOf(t testing.TB) API {
	t.Helper()
	for name := range strings.SplitSeq(t.Name(), "/") {
		if slices.Contains(apis, API(name)) {
			return API(name)
		}
	}
	return Chat
}

// Key is the API key of [Server.Provider].
const Key = "sk-never-stored"

// Provider returns a real provider that asks this server through an API, and that waits out any hang.
func (s *Server) Provider(t testing.TB, api API) (provider llm.Provider) {
	t.Helper()
	var err error
	if api == Messages {
		provider, err = anthropic.New(anthropic.Config{BaseURL: s.http.URL, APIKey: Key, IdleTimeout: time.Hour})
	} else {
		provider, err = openai.New(openai.Config{BaseURL: s.URL, API: openai.API(api), APIKey: Key, IdleTimeout: time.Hour})
	}
	require.NoError(t, err)
	return provider
}

// Config returns an entry for providers in a config file, on one line, that asks this server through an API.
func (s *Server) Config(api API) string {
	if api == Messages {
		return fmt.Sprintf("{type: anthropic, base_url: %q}", s.http.URL)
	}
	return fmt.Sprintf("{type: openai, api: %s, base_url: %q}", api, s.URL)
}
