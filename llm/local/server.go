package local

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/openai"
)

// A server is a [runner] that is llama.cpp's own server, on loopback and behind a random key.
type server struct {
	*child
	url, key string
	// Requests go to usual, or to noReasoning, which has the chat template turn reasoning off.
	usual, noReasoning *openai.Provider
}

// probes makes the requests that [openai.Provider] does not. The server hangs up on idle connections.
var probes = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func startServer(ctx context.Context, program string, model Model) (runner, string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", fmt.Errorf("find a port for %s: %w", program, err)
	}
	address := listener.Addr().(*net.TCPAddr)
	_ = listener.Close()

	s := &server{url: "http://" + address.String(), key: rand.Text()}
	config := openai.Config{BaseURL: s.url + "/v1", APIKey: s.key}
	s.usual, err = openai.New(config)
	if err != nil {
		return nil, "", err
	}
	config.ExtraBody = map[string]any{"chat_template_kwargs": map[string]bool{"enable_thinking": false}}
	s.noReasoning, err = openai.New(config)
	if err != nil {
		return nil, "", err
	}

	args := []string{
		program, "--model", model.Path, "--host", "127.0.0.1", "--port", strconv.Itoa(address.Port),
		"--ctx-size", strconv.Itoa(model.ContextLength), "--parallel", "1", "--jinja", "--no-context-shift", "--no-webui",
	}
	if model.Adapter != "" && !model.BaseOnly {
		args = append(args, "--lora", model.Adapter)
	}
	// Every user can read a command line, so the key is not on it.
	s.child, err = (command{args: args, env: append(environment(forModel), "LLAMA_API_KEY="+s.key)}).start()
	if err != nil {
		return nil, "", err
	}
	for s.call(ctx, http.MethodGet, "/props", nil, new(struct{})) != nil {
		select {
		case <-ctx.Done():
			s.kill()
			return nil, "", ctx.Err()
		case <-s.exited:
			return nil, "", s.exitError(true)
		case <-time.After(25 * time.Millisecond):
		}
	}
	return s, serverProgram, nil
}

func (s *server) render(ctx context.Context, c conversation) (string, error) {
	body, err := json.Marshal(c)
	if err != nil {
		return "", err
	}
	var reply struct{ Prompt string }
	err = s.call(ctx, http.MethodPost, "/apply-template", body, &reply)
	return reply.Prompt, err
}

func (s *server) call(ctx context.Context, method, path string, body []byte, reply any) error {
	req, err := http.NewRequestWithContext(ctx, method, s.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+s.key)
	resp, err := probes.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	return json.NewDecoder(resp.Body).Decode(reply)
}

func (s *server) generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	provider := s.usual
	if req.Options.ReasoningEffort == "none" {
		provider = s.noReasoning
	}
	response, err := provider.Generate(ctx, req, onDelta)
	switch failure, ok := errors.AsType[*llm.Error](err); {
	case !ok:
	case failure.Kind == llm.Overflow:
		failure.Message += ": shorten the prompt, or raise the model's context_length under local_models"
	case failure.Retryable() && failure.Status == 0 && s.exitsSoon():
		err = s.exitError(false)
	}
	return response, err
}
