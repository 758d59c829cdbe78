package evaluation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/runs"
	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/internal/react/dataset"
	"github.com/dormouse/dormouse/internal/react/eval"
	"github.com/dormouse/dormouse/llm/local"
	"github.com/dormouse/dormouse/tools/knowledge"
)

// planTrials returns the model's trial, after that of its base if they are to be compared.
func planTrials(ctx context.Context, a *app.App, req Request, records []dataset.Record) ([]*eval.Trial, error) {
	trial, model, err := planTrial(ctx, a, req.ReActRequest, records)
	switch {
	case err != nil:
		return nil, err
	case !req.Compare:
		return []*eval.Trial{trial}, nil
	case model.BaseOnly:
		return nil, app.Invalidf("--compare-base runs the model with its adapter and without: drop --base-only")
	case !model.HasAdapter():
		return nil, app.Invalidf("--compare-base needs an adapter, on the embedded worker: give --model-path with --adapter-path")
	}
	req.Local.BaseOnly = true
	base, _, err := planTrial(ctx, a, req.ReActRequest, records)
	return []*eval.Trial{base, trial}, err
}

// planTrial also returns the local model that the trial asks, which is zero for any other.
func planTrial(ctx context.Context, a *app.App, req runs.ReActRequest, records []dataset.Record) (_ *eval.Trial, model local.Model, _ error) {
	in, err := runs.PlanReAct(ctx, a, req)
	if err != nil {
		return nil, model, err
	}
	if in.Model == "" {
		return nil, model, app.Invalidf("results are kept by model, and with --address the worker's is not known: give --model")
	}
	conn, err := a.FindEngine(ctx)
	if err != nil {
		return nil, model, err
	}
	defer conn.Close()
	if name, isLocal := a.Settings.LocalName(in.Model); isLocal && a.Settings.Address == "" {
		model, err = a.LocalProvider(conn).Lookup(name)
		if err != nil {
			return nil, model, err
		}
	}
	sum, err := fingerprint(ctx, a, conn, in, model)
	if err != nil {
		return nil, model, err
	}
	trial, err := eval.NewTrial(records, in, sum)
	if err != nil {
		return nil, model, app.Invalidf("--agent-data-file: %w", err)
	}
	trial.Model = cmp.Or(localTitle(model), trial.Model)
	return trial, model, nil
}

// localTitle names a model by its files, which its name in workflow input does not show.
func localTitle(m local.Model) string {
	switch {
	case m.BaseOnly:
		return cmp.Or(m.Path, m.Adapter) + " (base only)"
	case m.Path != "" && m.Adapter != "":
		return m.Path + " + " + m.Adapter
	}
	return cmp.Or(m.Path, m.Adapter)
}

// fingerprint stands for what the input's names refer to today: a model's files, a knowledge base and
// servers. It goes into the ids of stored runs, so a change to its text has every record paid for again.
func fingerprint(ctx context.Context, a *app.App, conn *app.Conn, in api.ReActInput, model local.Model) (string, error) {
	provider, name, _ := strings.Cut(in.Model, "/")
	paths := []string{model.Path}
	if !model.BaseOnly || filepath.Ext(model.Adapter) != ".gguf" { // A GGUF LoRA is nothing but weights.
		paths = append(paths, model.Adapter)
	}
	if provider == "scripted" {
		paths = append(paths, name)
	}
	files, err := eval.Fingerprint(model.BaseOnly, paths...)
	if err != nil {
		return "", fmt.Errorf("tell whether the model has changed: %w", err)
	}

	var kb string
	err = a.WithKnowledge(func(library *knowledge.Library) (err error) {
		kb, err = library.Digest(ctx, in.KB)
		return err
	})
	if err != nil && !errors.Is(err, knowledge.ErrNoBase) {
		return "", err
	}

	keys := []string{"providers." + provider, providers.Find(provider).URLVariable}
	for _, tool := range in.MCPTools {
		server, _, _ := strings.Cut(tool, "/")
		keys = append(keys, "mcp."+server)
	}
	servers := a.Environment()
	maps.DeleteFunc(servers, func(key, value string) bool { return value == "" || !slices.Contains(keys, key) })
	if err := checkEngineServers(conn, keys, servers); err != nil {
		return "", err
	}
	// A provider's key and rate limits have no bearing on its answers.
	delete(servers, "providers."+provider)
	entry := a.Settings.Providers[provider]
	return fmt.Sprint(model, files, kb, servers, entry.BaseURL, entry.ExtraBody, entry.ContextLength), nil
}

// checkEngineServers refuses a running engine that has other servers under these keys than the command has.
// Its results would be kept under the wrong fingerprint.
func checkEngineServers(conn *app.Conn, keys []string, servers map[string]string) error {
	if !conn.Embedded() {
		return nil
	}
	for _, key := range keys {
		if _, engineHas := conn.Engine.Secrets.Hashes[key]; engineHas && servers[key] == "" {
			return app.Invalidf("the running engine has %s, and results are kept by it: give this command the same, in its --config or its variables", key)
		}
	}
	if differing := conn.Engine.Secrets.Differing(servers); len(differing) > 0 {
		return app.Invalidf("the running engine was started with another %s, so it would measure something else: run `dormouse stop` first", strings.Join(differing, " and "))
	}
	return nil
}
