package local

import (
	"context"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/internal/draft"
)

//go:embed runtime/*.py
var sources embed.FS

// runtimeCommand returns the command that runs a module of the embedded Python package.
func (p *Provider) runtimeCommand(python, module string, args ...string) (command, error) {
	dir, err := p.unpack()
	if err != nil {
		return command{}, fmt.Errorf("unpack the runtime: %w", err)
	}
	return command{args: append([]string{python, "-m", module}, args...), dir: dir}, nil
}

// unpack writes the sources to a folder that is named for them, so that versions can share Dir.
func (p *Provider) unpack() (string, error) {
	names, err := fs.Glob(sources, "runtime/*.py")
	if err != nil {
		return "", err
	}
	digest, texts := sha256.New(), make([][]byte, len(names))
	for i, name := range names {
		texts[i], _ = sources.ReadFile(name) // It is embedded.
		digest.Write(texts[i])
	}
	dir := filepath.Join(p.config.Dir, fmt.Sprintf("runtime-%.6x", digest.Sum(nil)))
	for i, name := range names {
		if _, err := writeOnce(filepath.Join(dir, name), texts[i]); err != nil {
			return "", err
		}
	}
	return dir, nil
}

// A pythonRunner is a [runner] in Python. runtime/serve.py has its side of the protocol.
type pythonRunner struct {
	*child
	requests *json.Encoder
	events   chan event // It closes when the process can say no more.
	lastID   int
}

type request struct {
	ID int    `json:"id"`
	Op string `json:"op"`
	conversation
	Options llm.Options     `json:"options"`
	Schema  json.RawMessage `json:"schema,omitempty"`
}

// An event is a piece of a reply, or a request's end.
type event struct {
	ID    int
	Text  string
	Done  *outcome
	Error *llm.Error
}

type outcome struct {
	Device       string
	Prompt       string
	FinishReason string `json:"finish_reason"`
	Usage        *llm.Usage
}

func (p *Provider) startRuntime(ctx context.Context, python, backend string, model Model) (runner, string, error) {
	spec, err := json.Marshal(model)
	if err != nil {
		return nil, "", err
	}
	cmd, err := p.runtimeCommand(python, "runtime", backend, string(spec))
	if err != nil {
		return nil, "", err
	}
	cmd.env = append(environment(forModel), "PYTHONUTF8=1", "TOKENIZERS_PARALLELISM=false")
	r, err := connect(cmd)
	if err != nil {
		return nil, "", err
	}
	ready, err := r.await(ctx, nil)
	if err != nil {
		r.kill()
		return nil, "", err
	}
	return r, ready.Device, nil
}

func connect(cmd command) (*pythonRunner, error) {
	stdin, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	events, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	defer stdout.Close()
	cmd.stdin, cmd.stdout = stdin, stdout
	ch, err := cmd.start()
	if err != nil {
		return nil, errors.Join(err, requests.Close(), events.Close())
	}

	r := &pythonRunner{child: ch, requests: json.NewEncoder(requests), events: make(chan event, 1)}
	go func() {
		defer requests.Close()
		defer events.Close()
		r.listen(json.NewDecoder(events))
	}()
	return r, nil
}

func (r *pythonRunner) listen(events *json.Decoder) {
	defer close(r.events)
	for {
		var e event
		if events.Decode(&e) != nil {
			return
		}
		select {
		case r.events <- e: // There is room for the error of a process that could not load, and has exited.
			continue
		default:
		}
		select {
		case r.events <- e:
		case <-r.exited:
			return
		}
	}
}

func (r *pythonRunner) render(ctx context.Context, c conversation) (string, error) {
	done, err := r.ask(ctx, request{Op: "render", conversation: c}, nil)
	return done.Prompt, err
}

func (r *pythonRunner) generate(ctx context.Context, req llm.Request, onDelta func(llm.Delta)) (llm.Response, error) {
	reply := draft.New(onDelta)
	done, err := r.ask(ctx, request{Op: "generate", conversation: newConversation(req), Options: req.Options, Schema: req.Schema}, reply.AddContent)
	if err != nil {
		return llm.Response{}, err
	}
	return llm.Response{Message: reply.Message(), FinishReason: done.FinishReason, Usage: done.Usage}, nil
}

func (r *pythonRunner) ask(ctx context.Context, req request, onText func(string)) (outcome, error) {
	r.lastID++
	req.ID = r.lastID
	// A pipe that is broken shows as the end of the events.
	if err := r.requests.Encode(req); errors.As(err, new(*json.MarshalerError)) {
		return outcome{}, fmt.Errorf("encode the request: %w", err)
	}
	return r.await(ctx, onText)
}

// await follows the last request to its end.
func (r *pythonRunner) await(ctx context.Context, onText func(string)) (outcome, error) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case e, open := <-r.events:
			switch {
			case !open:
				return outcome{}, r.exitError(r.lastID == 0)
			case e.ID != r.lastID: // This is the rest of a reply that was cancelled.
			case e.Error != nil:
				if e.Error.Retryable() {
					r.kill()
				}
				return outcome{}, e.Error
			case e.Done != nil:
				return *e.Done, nil
			default:
				onText(e.Text)
			}
		}
	}
	_ = r.requests.Encode(request{Op: "cancel"})
	return outcome{}, ctx.Err()
}
