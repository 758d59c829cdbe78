package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/exchange"
	"github.com/dormouse/dormouse/llm/openai"
)

// A server is a [runner] that is llama.cpp's own server, on loopback and behind a random key.
type server struct {
	*child
	// endpoint is for the routes that are llama.cpp's own.
	endpoint *exchange.Endpoint
	// Requests go to usual, or to noReasoning, which has the chat template turn reasoning off.
	usual, noReasoning *openai.Provider
}

func startServer(ctx context.Context, program string, model Model) (runner, string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", fmt.Errorf("find a port for %s: %w", program, err)
	}
	address := listener.Addr().(*net.TCPAddr)
	_ = listener.Close()

	url, key := "http://"+address.String(), rand.Text()
	endpoint, endpointErr := exchange.New(exchange.Config{BaseURL: url, APIKey: key})
	config := openai.Config{BaseURL: url + "/v1", APIKey: key}
	usual, usualErr := openai.New(config)
	config.ExtraBody = map[string]any{"chat_template_kwargs": map[string]bool{"enable_thinking": false}}
	noReasoning, err := openai.New(config)
	if err := cmp.Or(endpointErr, usualErr, err); err != nil {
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
	process, err := command{args: args, env: append(environment(forModel), "LLAMA_API_KEY="+key)}.start()
	if err != nil {
		return nil, "", err
	}
	s := &server{child: process, endpoint: endpoint, usual: usual, noReasoning: noReasoning}
	for !s.ready(ctx) {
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

// ready reports whether the model has loaded. Until then the server answers 503, or not at all.
func (s *server) ready(ctx context.Context) bool {
	props, err := s.endpoint.Fetch(ctx, "props", nil)
	return err == nil && json.Valid(props)
}

func (s *server) render(ctx context.Context, c conversation) (string, error) {
	document, err := s.endpoint.Fetch(ctx, "apply-template", c)
	if err != nil {
		return "", err
	}
	var reply struct{ Prompt string }
	err = json.Unmarshal(document, &reply)
	return reply.Prompt, err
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
