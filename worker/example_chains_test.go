package worker_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/prompt"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
	"github.com/dormouse/dormouse/worker"
)

// shout is a model that says its last message back, in capitals.
type shout struct{}

func (shout) URL() string { return "example:shout" }

func (shout) Generate(_ context.Context, req llm.Request, _ func(llm.Delta)) (llm.Response, error) {
	last := req.Messages[len(req.Messages)-1].Content
	return llm.Response{Message: llm.Message{Role: llm.RoleAssistant, Content: strings.ToUpper(last)}}, nil
}

// A provider's name is a strategy that templates can pick.
func ExampleWithProvider() {
	template := api.Template{Name: "greet", Strategy: "loud", Model: "any", UserPromptDefault: "hello"}
	in := api.ChainInput{Chain: &api.Chain{Name: "greeting", Tasks: []api.Task{{Template: &template}}}}

	result := runChain(in, worker.WithProvider("loud", shout{}))

	fmt.Println(result.Tasks[0].Result)
	// Output: HELLO
}

func ExampleWithPromptProvider() {
	prompts := prompt.ProviderFunc(func(_ context.Context, id string) (api.Prompt, error) {
		if id != "welcome" {
			return api.Prompt{}, prompt.NotFoundf("there is no prompt %q", id)
		}
		return api.Prompt{Version: "7", Text: "welcome, {name}"}, nil
	})
	template := api.Template{Name: "greet", UserPromptID: "welcome"}
	in := api.ChainInput{Chain: &api.Chain{Name: "greeting", Tasks: []api.Task{{Template: &template}}}, Vars: api.Vars{"name": "Ada"}}

	task := runChain(in, worker.WithPromptProvider(prompts)).Tasks[0]

	fmt.Println(task.Result, "from version", task.Template.UserPromptSnapshot.Version)
	// Output: WELCOME, ADA from version 7
}

// printer is a finalizer that prints.
type printer struct{}

func (printer) FinalizeTask(_ context.Context, _ api.Chain, task api.Task) error {
	_, err := fmt.Println(task.Name(), "gave", task.Result)
	return err
}

func (printer) FinalizeChain(_ context.Context, run api.Chain) error {
	_, err := fmt.Println(run.Name, "has", run.Status)
	return err
}

func ExampleWithFinalizer() {
	runChain(chainOf("one", "two"), worker.WithFinalizer(printer{}))
	// Output:
	// task1 gave ONE
	// task2 gave TWO
	// example has completed
}

func ExampleFileFinalizer() {
	dir, err := os.MkdirTemp("", "results")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)

	result := runChain(chainOf("one"), worker.WithFinalizer(worker.FileFinalizer(dir)))

	data, err := os.ReadFile(filepath.Join(dir, result.ID+".json"))
	if err != nil {
		log.Panic(err)
	}
	var saved api.Chain
	if err := json.Unmarshal(data, &saved); err != nil {
		log.Panic(err)
	}
	fmt.Println(saved.Status, saved.Tasks[0].Result)
	// Output: completed ONE
}

// everything is a context builder that passes on all earlier results, and not only the last.
type everything struct{}

func (everything) BuildContext(_, earlier []api.Task) map[string]string {
	if len(earlier) == 0 {
		return nil
	}
	var results []string
	for _, task := range earlier {
		results = append(results, task.Result)
	}
	return map[string]string{"so_far": strings.Join(results, " and ")}
}

func ExampleWithContextBuilder() {
	result := runChain(chainOf("one", "two", "we had {so_far}"), worker.WithContextBuilder(everything{}))

	fmt.Println(result.Tasks[2].Result)
	// Output: WE HAD ONE AND TWO
}

// builtIn is a repository of what is compiled into the program.
type builtIn struct{}

func (builtIn) Chain(_ context.Context, name string) (api.Chain, error) {
	if name != "farewell" {
		return api.Chain{}, store.ErrNotFound
	}
	return api.Chain{Name: name, Tasks: []api.Task{{TemplateName: "bye"}}}, nil
}

func (builtIn) Template(_ context.Context, name string) (api.Template, error) {
	if name != "bye" {
		return api.Template{}, store.ErrNotFound
	}
	return api.Template{Name: name, UserPromptDefault: "good night"}, nil
}

func ExampleWithRepository() {
	result := runChain(api.ChainInput{Name: "farewell"}, worker.WithRepository(builtIn{}))

	fmt.Println(result.Tasks[0].Result)
	// Output: GOOD NIGHT
}

// chainOf makes a chain with a task for each prompt.
func chainOf(prompts ...string) api.ChainInput {
	c := api.Chain{Name: "example"}
	for i, text := range prompts {
		c.Tasks = append(c.Tasks, api.Task{Template: &api.Template{Name: fmt.Sprint("task", i+1), UserPromptDefault: text}})
	}
	return api.ChainInput{Chain: &c}
}

// runChain runs one chain on a new worker with the options. It needs a Temporal at TEMPORAL_ADDRESS, or else
// on localhost:7233.
func runChain(in api.ChainInput, options ...worker.Option) (result api.Chain) {
	ctx, id := context.Background(), rand.Text()
	temporal, err := client.Dial(client.Options{HostPort: os.Getenv("TEMPORAL_ADDRESS"), Logger: slog.Default()})
	if err != nil {
		log.Panic(err)
	}
	defer temporal.Close()
	dir, err := os.MkdirTemp("", "dormouse") // A real worker keeps its data folder.
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	db, err := sqlite.Open(ctx, filepath.Join(dir, "store.db"))
	if err != nil {
		log.Panic(err)
	}
	defer db.Close()

	config := worker.Config{DataDir: dir, TaskQueue: id, Model: "shout/any"}
	w, err := worker.New(temporal, db, config, append(options, worker.WithProvider("shout", shout{}))...)
	if err != nil {
		log.Panic(err)
	}
	if err := w.Start(); err != nil {
		log.Panic(err)
	}
	defer w.Stop()

	run, err := temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: id, TaskQueue: id}, api.WorkflowChain, in)
	if err != nil {
		log.Panic(err)
	}
	if err := run.Get(ctx, &result); err != nil {
		log.Panic(err)
	}
	return result
}
