// Package mlflow reads prompts from an MLflow prompt registry, over its REST API. It writes nothing
// there and caches nothing, since aliases move.
package mlflow

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/prompt"
)

const (
	timeout       = 30 * time.Second
	maxReplyBytes = 8 << 20
)

// Provider is a [prompt.Provider] for one registry.
type Provider struct {
	base    *url.URL // with no credentials
	header  http.Header
	client  *http.Client
	secrets []string
}

// New checks the config and reads its certificates. It does not call the server.
func New(config Config) (*Provider, error) {
	base, err := url.Parse(strings.TrimSpace(config.URL))
	if err != nil || base.Host == "" || (base.Scheme != "http" && base.Scheme != "https") {
		// The URL is not shown: it may be a database's, with its password.
		return nil, errors.New("MLflow's address is not an http or https URL: run `mlflow server`, and give its URL, such as http://localhost:5000")
	}
	if password, ok := base.User.Password(); ok && config.Password == "" {
		config.Username, config.Password = base.User.Username(), password
	}
	base.User, base.RawQuery, base.Fragment = nil, "", ""

	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: timeout}
	if transport.TLSClientConfig, err = config.tls(); err != nil {
		return nil, err
	}
	basic := base64.StdEncoding.EncodeToString([]byte(config.Username + ":" + config.Password))
	token := strings.TrimSpace(config.Token)
	header := http.Header{}
	switch {
	case config.Username != "" && config.Password != "":
		header.Set("Authorization", "Basic "+basic)
	case token != "":
		header.Set("Authorization", "Bearer "+token)
	}
	if config.Workspace != "" {
		header.Set("X-MLFLOW-WORKSPACE", config.Workspace)
	}
	return &Provider{
		base: base, header: header, secrets: []string{basic, token, config.Password},
		client: &http.Client{Transport: transport, Timeout: timeout},
	}, nil
}

var idPattern = regexp.MustCompile(`^(?:prompts:/)?([\w.-]+)(?:/(\d+)|/latest|@([\w-]+))?$`)

// Prompt takes NAME for the latest version, NAME/3 or NAME@alias, each with or without "prompts:/"
// before it. It waits at most 30 seconds, and reads at most 8 MiB.
func (p *Provider) Prompt(ctx context.Context, id string) (api.Prompt, error) {
	parts := idPattern.FindStringSubmatch(id)
	if parts == nil {
		return api.Prompt{}, prompt.NotFoundf("%.200q is not an MLflow prompt id: write NAME, NAME/3 or NAME@alias", id)
	}
	route, query := "registered-models/get-latest-versions", url.Values{"name": {parts[1]}}
	if number, alias := parts[2], parts[3]; number != "" {
		route, query["version"] = "model-versions/get", []string{number}
	} else if alias != "" && !strings.EqualFold(alias, "latest") {
		route, query["alias"] = "registered-models/alias", []string{alias}
	}

	var found api.Prompt
	version, err := p.get(ctx, route, query)
	if err == nil {
		found, err = version.prompt()
	}
	if err != nil {
		return api.Prompt{}, fmt.Errorf("prompt %.200q from MLflow at %s: %w", id, p.base, err)
	}
	return found, nil
}

// reply is what any of the routes answers.
type reply struct {
	Version  *modelVersion  `json:"model_version"`
	Versions []modelVersion `json:"model_versions"`
	Code     string         `json:"error_code"`
	Message  string         `json:"message"`
}

func (p *Provider) get(ctx context.Context, route string, query url.Values) (*modelVersion, error) {
	address := p.base.JoinPath("api/2.0/mlflow", route).String() + "?" + query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, prompt.Invalidf("%w", err)
	}
	request.Header = p.header.Clone()
	response, err := p.client.Do(request)
	if err != nil {
		return nil, unreachable(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1))
	if err != nil {
		return nil, fmt.Errorf("its reply broke off: %w", err)
	}

	var answer reply
	err = json.Unmarshal(body, &answer)
	switch {
	case response.StatusCode != http.StatusOK:
		return nil, p.refusal(response.StatusCode, answer)
	case len(body) > maxReplyBytes:
		return nil, prompt.Invalidf("its reply is larger than the limit of %d bytes", maxReplyBytes)
	case err != nil:
		return nil, prompt.Invalidf("the reply is not MLflow's, and may be a login page: check the URL and the credentials")
	case answer.Version != nil:
		return answer.Version, nil
	case len(answer.Versions) == 0:
		return nil, prompt.NotFoundf("it has no versions: register one")
	default:
		return latest(answer.Versions), nil
	}
}
