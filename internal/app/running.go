package app

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/job/providers"
)

// A running engine keeps the flags and the variables that it started with, and follows its own config file. It writes
// its settings in its state file, and this file compares a later command's with them, so that none is ignored in silence.

// configTimeout is how long a command waits for the engine to read a config file that has changed.
const configTimeout = 10 * time.Second

// Beside the flags' names, these are the keys of [daemon.State.Settings].
const (
	payloadKeysKey   = "payload-key-ids"
	pythonGivenKey   = "python-given"
	summaryKey       = "roster"
	providerPrefix   = "providers."
	localModelPrefix = "local_models."
)

// hasProvider reports whether the running engine's config file names a provider.
func (c *Conn) hasProvider(name string) bool { return c.Engine.Settings[providerPrefix+name] != "" }

// engineState is what an engine with these settings tells later commands about itself.
func (a *App) engineState(engine Embedded, background bool) daemon.State {
	state := daemon.State{Background: background, Version: a.Version, Address: engine.Address, UIURL: engine.UIURL}
	a.describeWorker(&state)
	return state
}

// describeWorker fills in the part of an engine's state that an edit of its config file can change.
func (a *App) describeWorker(state *daemon.State) {
	settings := a.engineValues()
	maps.Copy(settings, a.Settings.WorkerValues())
	for name := range a.Settings.Providers {
		settings[providerPrefix+name] = "named" // The entry itself may hold a secret.
	}
	for name, model := range a.Settings.LocalModels {
		settings[localModelPrefix+name] = asJSON(model)
	}
	if ids := a.Settings.PayloadKeys.IDs(); len(ids) > 0 {
		settings[payloadKeysKey] = strings.Join(ids, ",")
	}
	if a.Settings.Given("python") {
		settings[pythonGivenKey] = "true"
	}
	settings[summaryKey] = asJSON(a.ownSummary())
	state.Model, state.Settings = a.Settings.Model, settings
	state.Secrets = daemon.Fingerprint(a.Environment())
	state.Config = daemon.ConfigState{File: a.Settings.File(), Stamps: a.Settings.Stamps(), Restart: a.Settings.Restart}
}

// awaitConfig waits for the engine to read its config file, if that has changed, so that a command which follows an
// edit has it. It says so if the engine has refused the edit.
func (a *App) awaitConfig(ctx context.Context, engine *daemon.Handle) {
	waiting, cancel := context.WithTimeout(ctx, configTimeout)
	defer cancel()
	_ = a.Folder().Await(waiting, engine, func(state daemon.State) bool { // If the engine has gone, the next step finds that.
		stamps := config.Stamps(state.Config.Stamps)
		return maps.Equal(stamps, stamps.Now())
	})
	switch {
	case a.configWarned, ctx.Err() != nil:
	case waiting.Err() != nil:
		a.configWarned = true
		a.Warnf("the engine has yet to read the latest %s: see its log", engine.Config.File)
	case engine.Config.Error != "":
		a.warnOfConfig(engine.Config.Error)
	}
}

func (a *App) warnOfConfig(fault string) {
	a.configWarned = true
	a.Warnf("%s%s", keepsConfig, fault)
}

const keepsConfig = "the engine keeps its old config: "

// GoAround lets a command go on whose settings did not load, if the fault is in the config file of a running engine.
// That engine has the last good one, and its sessions must stay within reach. Otherwise GoAround returns the fault.
func (a *App) GoAround(ctx context.Context, fault error) error {
	if a.Settings.LoadAround() != nil || !a.embedded() {
		return fault
	}
	engine, err := a.Folder().Find(ctx)
	if err != nil {
		return fault
	}
	defer engine.Close()
	if !a.sharesFile(engine.State) {
		return fault
	}
	a.warnOfConfig(fault.Error())
	return nil
}

// sharesFile reports whether the engine follows the config file that this command has read.
func (a *App) sharesFile(running daemon.State) bool { return running.Config.File == a.Settings.File() }

// leftOut reports whether a setting is from an edit that the engine has read, and has said that it did not take. A
// command warns of those and goes on, unless its work would then be stored elsewhere, or not be confined.
func (a *App) leftOut(running daemon.State, name string) bool {
	said := running.Config.Error != "" || slices.Contains(running.Config.Restart, name)
	return said && a.sharesFile(running) && a.Settings.InFile(name) && name != "store" && name != "sandbox"
}

// engineLacks is the error for something that this command's config file has, and the running engine does not.
func (a *App) engineLacks(running daemon.State, what string) error {
	if a.sharesFile(running) {
		return Invalidf("the running engine lacks %s, as it has not taken the latest %s: mend that", what, running.Config.File)
	}
	return Invalidf("the running engine lacks %s, as its config file is %s: add it there, or end that engine with `dormouse stop`", what, running.Config.File)
}

// engineValues are the engine's settings without the store's password, so they may be shown and written down.
func (a *App) engineValues() map[string]string {
	values := a.Settings.EngineValues()
	values["store"] = a.Settings.Store.String()
	return values
}

// Environment returns, by name, what a worker takes from its variables and its config file beyond the
// flags. The values hold keys. What is unset is left out, so a shell with no key agrees with any engine.
func (a *App) Environment() map[string]string {
	values := a.variables()
	s := a.Settings
	for name, provider := range s.Providers {
		values[providerPrefix+name] = fmt.Sprint(provider)
	}
	for key, value := range s.Engine {
		values["engine."+key] = fmt.Sprint(value)
	}
	for name, server := range s.MCP {
		values["mcp."+name] = server.Fingerprint()
	}
	for name, agent := range s.Agents {
		values["agents."+name] = asJSON(agent)
	}
	for name, facts := range s.Models {
		values["models."+name] = asJSON(facts)
	}
	for name, service := range s.HTTP {
		values["http."+name] = fmt.Sprintf("%#v", service)
	}
	for name, webhook := range s.Webhooks {
		values["webhooks."+name] = fmt.Sprintf("%#v", webhook)
	}
	for key, value := range map[string]any{
		"prompts": s.Prompts, "result_modules": s.ResultModules, "results_dir": s.ResultsDir, "scheduler": s.Scheduler,
	} {
		if !reflect.ValueOf(value).IsZero() {
			values[key] = fmt.Sprintf("%#v", value)
		}
	}
	return values
}

// variables is the part of [App.Environment] that no edit of the config file can give to a running engine.
func (a *App) variables() map[string]string {
	names := []string{
		"MLFLOW_REGISTRY_URI", "MLFLOW_TRACKING_CLIENT_CERT_PATH", "MLFLOW_TRACKING_INSECURE_TLS",
		"MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_SERVER_CERT_PATH", "MLFLOW_TRACKING_TOKEN",
		"MLFLOW_TRACKING_URI", "MLFLOW_TRACKING_USERNAME", "MLFLOW_WORKSPACE",
	}
	for _, builtin := range providers.Table {
		names = append(names, builtin.Set()...)
	}
	for _, provider := range a.Settings.Providers {
		names = append(names, provider.APIKeyEnv)
	}
	for _, server := range a.Settings.MCP {
		names = append(names, server.Variables()...)
	}
	for _, service := range a.Settings.HTTP {
		names = append(names, service.Variables()...)
	}
	for _, webhook := range a.Settings.Webhooks {
		names = append(names, webhook.Variables()...)
	}
	values := map[string]string{}
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			values[name] = value
		}
	}
	return values
}

// asJSON is for a value with pointers in it, of which fmt would print the addresses.
func asJSON(value any) string {
	text, _ := json.Marshal(value) // It came from a config file, so it has no func, channel or NaN.
	return string(text)
}

// checkEngineSettings refuses a command that asks for another port, namespace, task queue or store.
func (a *App) checkEngineSettings(running daemon.State) error {
	if port := strconv.Itoa(a.Settings.ConsolePort); port != "0" && !strings.HasSuffix(running.ConsoleURL, ":"+port) && !a.leftOut(running, "console-port") {
		return Invalidf("%s asks for %s, but the running engine has its console at %s: drop it, or end that engine with `dormouse stop`",
			a.Settings.Source("console-port"), port, cmp.Or(running.ConsoleURL, "no port"))
	}
	return a.refuseDiffering(running, a.engineValues(), "")
}

// checkEngineWorker is for a command that will give the engine work. It refuses the worker's settings too
// if they differ, and warns of the rest.
func (a *App) checkEngineWorker(running daemon.State) error {
	if err := cmp.Or(
		a.checkEngineSettings(running),
		a.refuseDiffering(running, a.Settings.WorkerValues(), "pick a profile with --agent, "),
		a.checkEngineKeys(running),
	); err != nil {
		return err
	}
	a.warnOfSandbox()
	a.warnOfDifferences(running)
	if keys := running.Config.Restart; len(keys) > 0 {
		a.Warnf("%s: run `dormouse stop`", needsRestart(running.Config.File, keys))
	}
	if running.Version != a.Version {
		a.Warnf("the running engine is dormouse %s, and this is %s: to replace it, run `dormouse stop`", running.Version, a.Version)
	}
	return nil
}

// warnOfDifferences names what the engine has of its variables, or of another config file, and this command has not.
func (a *App) warnOfDifferences(running daemon.State) {
	own := a.Environment()
	if a.sharesFile(running) {
		own = a.variables()
	}
	if running.Config.Error != "" { // It has not looked at the variables that the refused edit names.
		maps.DeleteFunc(own, func(name, _ string) bool { return running.Secrets.Hashes[name] == "" })
	}
	if differing := running.Secrets.Differing(own); len(differing) > 0 {
		a.Warnf("the running engine was started with another %s: to use this shell's, run `dormouse stop` first", strings.Join(differing, " and "))
	}
	if a.sharesFile(running) || a.Settings.Config == "" { // A command with no config file takes the engine as it is.
		return
	}
	if dropped := droppedEntries(running, own); len(dropped) > 0 {
		a.Warnf("the running engine has %s, which %s does not: to be rid of that, run `dormouse stop` first", strings.Join(dropped, " and "), a.Settings.Config)
	}
}

// droppedEntries names the entries of a config file that the engine still acts on, and that own lacks.
func droppedEntries(running daemon.State, own map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(running.Secrets.Hashes)), func(name string) bool {
		section, _, _ := strings.Cut(name, ".")
		return own[name] != "" || !slices.Contains([]string{"agents", "http", "models", "webhooks"}, section)
	})
}

// checkEngineKeys keeps a command from sending plain text to an engine that encrypts, or cipher text to
// one that cannot read it.
func (a *App) checkEngineKeys(running daemon.State) error {
	if problem := compareKeys(a.Settings.PayloadKeys.IDs(), splitIDs(running.Settings[payloadKeysKey])); problem != "" {
		return Invalidf("the running engine %s: %s, or end that engine with `dormouse stop`", problem, keyAdvice)
	}
	return nil
}

// refuseDiffering fails on the first setting that was asked for and that the engine does not have.
func (a *App) refuseDiffering(running daemon.State, wanted map[string]string, moreAdvice string) error {
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if a.Settings.Given(name) && wanted[name] != running.Settings[name] && !a.leftOut(running, name) {
			return Invalidf("%s asks for %s, but the running engine has --%s %s: drop it, %sor end that engine with `dormouse stop`",
				a.Settings.Source(name), wanted[name], name, cmp.Or(running.Settings[name], "unset"), moreAdvice)
		}
	}
	return nil
}

// checkNoWorkerFlags refuses flags that a command could only ignore, as the worker is an outside one. A
// variable or the config file passes, since that worker is likely to read the same one.
func (a *App) checkNoWorkerFlags() error {
	for _, name := range slices.Sorted(maps.Keys(a.Settings.WorkerValues())) {
		if a.Settings.GivenAsFlag(name) {
			return Invalidf("--%[1]s belongs to the worker, which with --address is another process: "+
				"drop it, pick a profile with --agent, or stop that worker and start it with --%[1]s", name)
		}
	}
	return nil
}

// warnOfSandbox says to the user what a background engine says only in its log.
func (a *App) warnOfSandbox() {
	report, _ := a.CheckSandbox() // An engine has started with these settings, or refused them itself.
	for _, warning := range report.Warnings {
		a.Warnf("%s", warning)
	}
}
