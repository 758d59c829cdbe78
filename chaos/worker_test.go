package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/delivery"
	"github.com/dormouse/dormouse/internal/job/crashpoint"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/llm/anthropic"
	"github.com/dormouse/dormouse/llm/openai"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/mongo"
	"github.com/dormouse/dormouse/store/sqlite"
	"github.com/dormouse/dormouse/tools/service"
	"github.com/dormouse/dormouse/worker"
)

// workerVariable holds a [workerConfig] as JSON, and makes the test binary a worker.
const workerVariable = "DORMOUSE_CHAOS_WORKER"

// contextWindow has a session compacted every few steps.
const contextWindow = 2500

type workerConfig struct {
	Temporal, TaskQueue, DataDir, Store string
	// Traps is the URL that the worker reports each crash point to.
	Traps string
	// Tools and Webhook are the URLs of the [shop] and the [receiver].
	Tools, Webhook string
	NoLedger       bool
	// Witness makes it one host of a cluster. It is a folder that the cells of every host may write to.
	Witness string
}

func TestMain(m *testing.M) {
	config, ok := os.LookupEnv(workerVariable)
	if !ok {
		m.Run()
	} else if err := work(config); err != nil {
		log.Fatal(err)
	}
}

// work is a worker's whole life, as in a program of a user's own.
func work(encoded string) error {
	var config workerConfig
	if err := json.Unmarshal([]byte(encoded), &config); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	crashpoint.Hook = config.report

	file, err := config.open(ctx)
	if err != nil {
		return err
	}
	defer file.Close()
	records := file
	if config.NoLedger {
		records = forgetful{file}
	}
	temporal, err := client.DialContext(ctx, client.Options{HostPort: config.Temporal, Logger: logger})
	if err != nil {
		return err
	}
	defer temporal.Close()

	settings := worker.Config{DataDir: config.DataDir, TaskQueue: config.TaskQueue, Model: modelName, Logger: logger}
	if config.Witness != "" { // deploy/cluster names the folder.
		settings.DataDir = os.Args[slices.Index(os.Args, "--data-dir")+1]
		settings.Cluster, settings.Sandbox.AllowWrite = true, []string{config.Witness}
	}
	options, err := modelOptions(os.Getenv("OPENAI_BASE_URL"))
	if err != nil {
		return err
	}
	w, err := worker.New(temporal, records, settings, append(options, config.options()...)...)
	if err != nil {
		return err
	}
	if err := w.Start(); err != nil {
		return err
	}
	defer w.Stop()
	fmt.Println("ready")
	<-ctx.Done()
	return nil
}

func (c workerConfig) open(ctx context.Context) (store.Store, error) {
	if c.Witness != "" {
		return mongo.Open(ctx, c.Store)
	}
	return sqlite.Open(ctx, c.Store)
}

// modelOptions adds the [models] that the environment does not.
func modelOptions(baseURL string) ([]worker.Option, error) {
	responses, err := openai.New(openai.Config{BaseURL: baseURL, API: openai.Responses})
	if err != nil {
		return nil, err
	}
	messages, err := anthropic.New(anthropic.Config{BaseURL: strings.TrimSuffix(baseURL, "/v1")})
	if err != nil {
		return nil, err
	}
	options := []worker.Option{worker.WithProvider("responses", responses), worker.WithProvider("anthropic", messages)}
	for _, name := range models {
		options = append(options, worker.WithModel(name, llm.Facts{ContextWindow: contextWindow}))
	}
	return options, nil
}

func (c workerConfig) options() []worker.Option {
	tools := service.Service{BaseURL: c.Tools, Methods: []string{http.MethodGet, http.MethodPost}}
	return []worker.Option{
		worker.WithService("shop", tools),
		worker.WithService("bank", tools),
		worker.WithWebhook("receiver", delivery.Webhook{URL: c.Webhook, Secret: "whsec_Y2hhb3M="}),
		worker.WithAgent("default", worker.Agent{
			Tools: []string{"shop", "bank"}, Approval: []string{"bank"},
			Review: delivery.Policy{Rules: []delivery.Rule{
				{Match: regexp.MustCompile(string(store.SpeechHeld)), Status: store.SpeechHeld},
				{Match: regexp.MustCompile(string(store.SpeechRejected)), Status: store.SpeechRejected},
			}},
			MaxSteps: limits.MaxSteps, CellBudget: time.Duration(limits.CellBudget), MaxChildren: limits.MaxSteps,
		}),
	}
}

// report holds the session at a crash point until the test has answered.
func (c workerConfig) report(point crashpoint.Point, session string) {
	query := url.Values{"point": {string(point)}, "session": {session}, "worker": {strconv.Itoa(os.Getpid())}}
	if answer, err := http.Get(c.Traps + "?" + query.Encode()); err == nil { // It fails once the test is over.
		answer.Body.Close()
	}
}

// forgetful is a store with its ledger switched off: each attempt believes that it is the first.
type forgetful struct{ store.Store }

func (forgetful) Execution(context.Context, string, string) (store.Execution, error) {
	return store.Execution{}, store.ErrNotFound
}

func (f forgetful) BeginExecution(ctx context.Context, fence store.Fence, execution store.Execution) (store.Execution, error) {
	_, err := f.Store.BeginExecution(ctx, fence, execution)
	return execution, err
}
