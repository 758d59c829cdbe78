package config

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The protocols that a [Provider] can speak.
const (
	OpenAI = "openai"
	Ollama = "ollama"
)

// Provider is an entry under `providers` in the config file.
type Provider struct {
	Type        string // OpenAI or Ollama
	BaseURL     string
	APIKeyEnv   string // the variable that holds the key, which is never in the file
	IdleTimeout time.Duration

	Headers   map[string]string // OpenAI only
	ExtraBody map[string]any    // OpenAI only

	ContextLength int // Ollama only

	RPM, TPM, MaxConcurrent int // 0 is no limit
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (s *Settings) readProviders(providers node) error {
	s.Providers = map[string]Provider{}
	return providers.each(func(name string, n node) (err error) {
		if name == "" || strings.Contains(name, "/") {
			return n.errorf("a model is PROVIDER/NAME, so a provider needs a name with no slash: rename it")
		}
		s.Providers[name], err = readProvider(name, n)
		return err
	})
}

func readProvider(name string, n node) (Provider, error) {
	var p Provider
	if name == OpenAI || name == Ollama {
		p.Type = name
	}
	err := n.fields(map[string]reader{
		"type":           p.readType,
		"base_url":       into(&p.BaseURL, httpURL("http://localhost:8000/v1")),
		"api_key_env":    into(&p.APIKeyEnv, node.variable),
		"idle_timeout":   into(&p.IdleTimeout, node.duration),
		"rpm":            into(&p.RPM, node.count),
		"tpm":            into(&p.TPM, node.count),
		"max_concurrent": into(&p.MaxConcurrent, node.count),
		"context_length": p.readContextLength,
		"headers":        p.readHeaders,
		"extra_body":     into(&p.ExtraBody, node.mapping),
	})
	switch {
	case err != nil:
	case p.Type == "":
		err = n.errorf("it has no type: add type: %s or type: %s", OpenAI, Ollama)
	case p.Type == OpenAI && p.ContextLength != 0:
		err = n.errorf("context_length is only for type %s: remove it", Ollama)
	case p.Type == Ollama && (p.Headers != nil || p.ExtraBody != nil):
		err = n.errorf("headers and extra_body are only for type %s: remove them", OpenAI)
	}
	return p, err
}

func (p *Provider) readType(n node) error {
	text, err := n.text()
	if p.Type = strings.ToLower(text); err == nil && p.Type != OpenAI && p.Type != Ollama {
		return n.errorf("%q is not a type of provider: use %s or %s", text, OpenAI, Ollama)
	}
	return err
}

func (p *Provider) readContextLength(n node) error {
	text, err := n.text()
	if err != nil {
		return err
	}
	if p.ContextLength, err = strconv.Atoi(text); err != nil || p.ContextLength <= 0 {
		return n.errorf("%q is not a number of tokens: use one such as 32768", text)
	}
	return nil
}

func (p *Provider) readHeaders(headers node) error {
	p.Headers = map[string]string{}
	return headers.each(func(name string, n node) (err error) {
		p.Headers[name], err = n.text()
		return err
	})
}
