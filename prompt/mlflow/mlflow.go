// Package mlflow reads prompts from an MLflow prompt registry, over its REST API. It writes nothing
// there and caches nothing, since aliases move.
//
// Call [New], with a [Config] or with [FromEnv], and give the provider to worker.WithPromptProvider.
package mlflow

import (
	"context"
	"crypto/tls"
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

	tlsConfig, err := config.tls()
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: timeout, TLSClientConfig: tlsConfig}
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
		route = "model-versions/get"
		query.Set("version", number)
	} else if alias != "" && !strings.EqualFold(alias, "latest") {
		route = "registered-models/alias"
		query.Set("alias", alias)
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

// unreachable returns the error for a request that got no answer.
func unreachable(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err // Without the whole URL.
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return prompt.Invalidf("%w: name its authority in MLFLOW_TRACKING_SERVER_CERT_PATH", err)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return prompt.Invalidf("%w: start the URL with http://", err)
	}
	return fmt.Errorf("%w: check that the server is running", err)
}

// refusal returns the error for an answer whose status is not 200.
func (p *Provider) refusal(status int, answer reply) error {
	said := fmt.Sprintf("HTTP %d %s", status, http.StatusText(status))
	if answer.Message != "" {
		said = fmt.Sprintf("%.300s", strings.TrimRight(p.redact(answer.Message), ". "))
	}
	switch {
	case status >= 500, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		return errors.New(said)
	case status == http.StatusUnauthorized:
		return prompt.Invalidf("%s: check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD", said)
	case status == http.StatusForbidden:
		return prompt.Invalidf("%s: check the credentials, and that the server's --allowed-hosts has %s", said, p.base.Host)
	// An unknown alias is, to MLflow, an invalid value.
	case answer.Code == "RESOURCE_DOES_NOT_EXIST", answer.Code == "INVALID_PARAMETER_VALUE":
		return prompt.NotFoundf("%s: check the id, or register it", said)
	default:
		return prompt.Invalidf("%s: check that the URL is that of an MLflow server", said)
	}
}

// redact takes the credentials out of a server's words, which may quote the request.
func (p *Provider) redact(text string) string {
	for _, secret := range p.secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return text
}
