// Package providers is the one table of the providers that are built in: the variables that set each up,
// and the keys that its type takes in a config file.
package providers

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/job/providers/scripted"
	"github.com/dormouse/dormouse/internal/text/yamltext"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/anthropic"
	"github.com/dormouse/dormouse/llm/limit"
	"github.com/dormouse/dormouse/llm/ollama"
	"github.com/dormouse/dormouse/llm/openai"
)

// The types of provider.
const (
	OpenAI    = "openai"
	Anthropic = "anthropic"
	Ollama    = "ollama"
)

// An Entry is a provider under `providers` in the config file. Package config reads it by these tags, and
// the comments are the text of docs/reference/settings.md.
type Entry struct {
	// `openai` (any compatible server), `anthropic` or `ollama`. Default: that of the built-in provider NAME
	Type string `yaml:"type" is:"provider type"`
	// The server. Default: OpenAI's or Anthropic's own, or Ollama on this machine
	BaseURL string `yaml:"base_url" is:"url"`
	// The name of the variable that holds the key.
	APIKeyEnv string `yaml:"api_key_env" is:"variable"`
	// How long a stream may be silent before the request is retried. Default: `3m`, or `5m` for `ollama`
	IdleTimeout time.Duration `yaml:"idle_timeout"`
	// For `openai`: `responses` or `chat`. Default: depends on the host
	API string `yaml:"api" is:"responses|chat"`
	// For `openai` and `anthropic`: more HTTP headers.
	Headers map[string]string `yaml:"headers"`
	// For `openai` and `anthropic`: more fields for each request's JSON.
	ExtraBody yamltext.Mapping `yaml:"extra_body"`
	// For `ollama`: a fixed context, in tokens. Default: grows to fit
	ContextLength int `yaml:"context_length"`
	// Requests a minute, for each worker process.
	RPM int `yaml:"rpm"`
	// Tokens a minute, likewise.
	TPM int `yaml:"tpm"`
	// Requests at once, likewise.
	MaxConcurrent int `yaml:"max_concurrent"`
}

// A Builtin is a provider that a worker has without a config file.
type Builtin struct {
	Name, Type string
	// URLVariable and KeyVariable are where it takes its address and its key from. Either may be empty.
	URLVariable, KeyVariable string
	// url is set for a service that speaks another's protocol. It exists only where its key is set.
	url string

	// The one whose name is its type defines that type: the keys that only some types take, and how to make one.
	keys []string
	make func(server) (llm.Provider, error)
}

// A server is an entry with what the environment adds to it.
type server struct {
	Entry
	key string
	// The variables or config keys that a user would change, for errors to name.
	urlSetting, keySetting string
}

// Table has every built-in provider that is a server.
var Table = []Builtin{
	{
		Name: OpenAI, Type: OpenAI, URLVariable: "OPENAI_BASE_URL", KeyVariable: "OPENAI_API_KEY",
		keys: []string{"api", "headers", "extra_body"},
		make: func(s server) (llm.Provider, error) {
			return openai.New(openai.Config{
				BaseURL: s.BaseURL, APIKey: s.key, URLSetting: s.urlSetting, KeySetting: s.keySetting,
				API: openai.API(s.API), IdleTimeout: s.IdleTimeout, Headers: s.Headers, ExtraBody: s.ExtraBody,
			})
		},
	},
	{
		Name: Anthropic, Type: Anthropic, URLVariable: "ANTHROPIC_BASE_URL", KeyVariable: "ANTHROPIC_API_KEY",
		keys: []string{"headers", "extra_body"},
		make: func(s server) (llm.Provider, error) {
			return anthropic.New(anthropic.Config{
				BaseURL: s.BaseURL, APIKey: s.key, URLSetting: s.urlSetting, KeySetting: s.keySetting,
				IdleTimeout: s.IdleTimeout, Headers: s.Headers, ExtraBody: s.ExtraBody,
			})
		},
	},
	{
		Name: Ollama, Type: Ollama, URLVariable: "OLLAMA_HOST",
		keys: []string{"context_length"},
		make: func(s server) (llm.Provider, error) {
			return ollama.New(ollama.Config{
				Host: s.BaseURL, APIKey: s.key, HostSetting: s.urlSetting, IdleTimeout: s.IdleTimeout, ContextLength: s.ContextLength,
			})
		},
	},
	{Name: "google", Type: OpenAI, KeyVariable: "GEMINI_API_KEY", url: "https://generativelanguage.googleapis.com/v1beta/openai"},
}

// Find returns the built-in provider of a name, or the zero Builtin.
func Find(name string) Builtin {
	if i := slices.IndexFunc(Table, func(b Builtin) bool { return b.Name == name }); i >= 0 {
		return Table[i]
	}
	return Builtin{}
}

// Types returns those that an entry may have.
func Types() (types []string) {
	for _, b := range Table {
		if b.make != nil {
			types = append(types, b.Name)
		}
	}
	return types
}

// Misplaced returns a key that an entry has and its type does not take, if there is one, and the types that do.
func (e Entry) Misplaced() (key string, takers []string) {
	given := map[string]bool{"api": e.API != "", "headers": e.Headers != nil, "extra_body": e.ExtraBody != nil, "context_length": e.ContextLength != 0}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if given[key] && !slices.Contains(Find(e.Type).keys, key) {
			return key, slices.DeleteFunc(Types(), func(name string) bool { return !slices.Contains(Find(name).keys, key) })
		}
	}
	return "", nil
}

// Set returns those of the provider's variables that are set.
func (b Builtin) Set() []string {
	return slices.DeleteFunc([]string{b.URLVariable, b.KeyVariable}, func(name string) bool { return os.Getenv(name) == "" })
}

// New returns the provider that an entry describes. It makes no request.
func New(name string, e Entry) (llm.Provider, error) {
	provider, err := Find(e.Type).make(serverOf(name, e))
	if err != nil {
		return nil, err
	}
	if limits := (limit.Limits{RPM: e.RPM, TPM: e.TPM, MaxConcurrent: e.MaxConcurrent}); limits != (limit.Limits{}) {
		provider = limit.New(provider, limits)
	}
	return provider, nil
}

func serverOf(name string, e Entry) server {
	s := server{Entry: e, urlSetting: "providers." + name + ".base_url"}
	// An entry that only adjusts a built-in provider keeps its variables. One with an address of
	// its own is another server, and must not be sent that provider's key.
	if b := Find(name); b.Type == e.Type && e.BaseURL == "" {
		s.BaseURL = cmp.Or(b.url, os.Getenv(b.URLVariable))
		s.APIKeyEnv = cmp.Or(e.APIKeyEnv, b.KeyVariable)
		s.urlSetting = cmp.Or(b.URLVariable, s.urlSetting)
	}
	s.key = os.Getenv(s.APIKeyEnv)
	s.keySetting = cmp.Or(s.APIKeyEnv, "providers."+name+".api_key_env")
	return s
}

// Defaults returns the providers that every worker has: those of [FromEnvironment], and the scripted one.
func Defaults() (map[string]llm.Provider, error) {
	all, err := FromEnvironment()
	if err != nil {
		return nil, err
	}
	all["scripted"] = scripted.New()
	return all, nil
}

// FromEnvironment returns the built-in providers, by name, as their variables set them up.
func FromEnvironment() (map[string]llm.Provider, error) {
	all := map[string]llm.Provider{}
	for _, b := range Table {
		if b.url != "" && len(b.Set()) == 0 {
			continue
		}
		provider, err := New(b.Name, Entry{Type: b.Type})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", strings.Join(b.Set(), " or "), err)
		}
		all[b.Name] = provider
	}
	return all, nil
}
