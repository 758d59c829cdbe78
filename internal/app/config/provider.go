package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/internal/providers"
	"github.com/dormouse/dormouse/llm/openai"
)

// Provider is an entry under `providers` in the config file.
type Provider = providers.Entry

// The types that a [Provider] can have.
const (
	OpenAI    = providers.OpenAI
	Anthropic = providers.Anthropic
	Ollama    = providers.Ollama
)

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (s *Settings) readProviders(entries node) error {
	s.Providers = map[string]Provider{}
	return entries.each(func(name string, n node) (err error) {
		if name == "" || strings.Contains(name, "/") {
			return n.errorf("a model is PROVIDER/NAME, so a provider needs a name with no slash: rename it")
		}
		s.Providers[name], err = readProvider(name, n)
		return err
	})
}

func readProvider(name string, n node) (Provider, error) {
	p := Provider{Type: providers.Find(name).Type}
	err := n.fields(map[string]reader{
		"type":           into(&p.Type, node.providerType),
		"api":            into(&p.API, node.openAIAPI),
		"base_url":       into(&p.BaseURL, httpURL("http://localhost:8000/v1")),
		"api_key_env":    into(&p.APIKeyEnv, node.variable),
		"idle_timeout":   into(&p.IdleTimeout, node.duration),
		"rpm":            into(&p.RPM, node.count),
		"tpm":            into(&p.TPM, node.count),
		"max_concurrent": into(&p.MaxConcurrent, node.count),
		"context_length": into(&p.ContextLength, node.contextLength),
		"headers":        into(&p.Headers, node.providerHeaders),
		"extra_body":     into(&p.ExtraBody, node.mapping),
	})
	if err != nil {
		return p, err
	}
	if p.Type == "" {
		return p, n.errorf("it has no type: add type: %s", strings.Join(providers.Types(), " or type: "))
	}
	if key, takers := p.Misplaced(); key != "" {
		return p, n.errorf("%s is only for type %s: remove it", key, strings.Join(takers, " or "))
	}
	return p, nil
}

func (n node) providerType() (string, error) {
	text, err := n.text()
	if err == nil && !slices.Contains(providers.Types(), strings.ToLower(text)) {
		err = n.errorf("%q is not a type of provider: use %s", text, strings.Join(providers.Types(), " or "))
	}
	return strings.ToLower(text), err
}

func (n node) openAIAPI() (api string, _ error) {
	err := like(choice(&api, string(openai.Responses), string(openai.Chat)))(n)
	return api, err
}

func (n node) contextLength() (int, error) {
	text, err := n.text()
	if err != nil {
		return 0, err
	}
	length, err := strconv.Atoi(strings.ReplaceAll(text, "_", ""))
	if err != nil || length <= 0 {
		return 0, n.errorf("%q is not a number of tokens: use one such as 32768", text)
	}
	return length, nil
}

func (n node) providerHeaders() (map[string]string, error) {
	headers := map[string]string{}
	return headers, n.each(func(name string, value node) (err error) {
		headers[name], err = value.text()
		return err
	})
}
