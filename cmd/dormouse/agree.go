package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/engine"
	"github.com/dormouse/dormouse/internal/engine/daemon"
	"github.com/dormouse/dormouse/internal/providers"
)

// An engine keeps the settings that it started with. This file sees to it that a later command
// which asks for others is told so.

// payloadKeyIDs is where an engine's settings name its keys.
const payloadKeyIDs = "payload-key-ids"

// describe is what serve tells later commands about itself.
func (a *cli) describe(cfg engine.Config, background bool) daemon.State {
	settings := a.engineValues()
	maps.Copy(settings, a.settings.WorkerValues())
	for name := range a.settings.Providers {
		settings["providers."+name] = "named" // The entry itself may hold a secret.
	}
	if ids := a.settings.PayloadKeys.IDs(); len(ids) > 0 {
		settings[payloadKeyIDs] = strings.Join(ids, ",")
	}
	a.describeLocalModels(settings)
	settings[rosterKey] = asJSON(a.ownRoster())
	return daemon.State{
		Background: background,
		Version:    version(),
		Address:    cfg.Address(),
		UIURL:      cfg.UIURL(),
		Model:      a.settings.Model,
		Settings:   settings,
		Secrets:    daemon.Fingerprint(a.surroundings()),
	}
}

// engineValues can be shown, and written down.
func (a *cli) engineValues() map[string]string {
	values := a.settings.EngineValues()
	values["store"] = a.settings.Store.String()
	return values
}

// surroundings are what a worker takes from its shell and config file, beyond the settings. They
// hold keys. What is unset is left out: a shell with no key does not disagree with an engine's.
func (a *cli) surroundings() map[string]string {
	values := map[string]string{}
	variables := []string{
		"MLFLOW_REGISTRY_URI", "MLFLOW_TRACKING_CLIENT_CERT_PATH", "MLFLOW_TRACKING_INSECURE_TLS",
		"MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_SERVER_CERT_PATH", "MLFLOW_TRACKING_TOKEN",
		"MLFLOW_TRACKING_URI", "MLFLOW_TRACKING_USERNAME", "MLFLOW_WORKSPACE",
	}
	for _, builtin := range providers.Table {
		variables = append(variables, builtin.Set()...)
	}
	for name, provider := range a.settings.Providers {
		values["providers."+name] = fmt.Sprint(provider)
		variables = append(variables, provider.APIKeyEnv)
	}
	for key, value := range a.settings.Engine {
		values["engine."+key] = fmt.Sprint(value)
	}
	for name, server := range a.settings.MCP {
		values["mcp."+name] = fmt.Sprintf("%#v", server)
		variables = append(variables, server.Variables()...)
	}
	for name, agent := range a.settings.Agents {
		values["agents."+name] = asJSON(agent)
	}
	for name, facts := range a.settings.Models {
		values["models."+name] = asJSON(facts)
	}
	for name, service := range a.settings.HTTP {
		values["http."+name] = fmt.Sprintf("%#v", service)
		variables = append(variables, service.Variables()...)
	}
	for name, webhook := range a.settings.Webhooks {
		values["webhooks."+name] = fmt.Sprintf("%#v", webhook)
		variables = append(variables, webhook.Variables()...)
	}
	for key, value := range map[string]any{
		"prompts":        a.settings.Prompts,
		"result_modules": a.settings.ResultModules,
		"results_dir":    a.settings.ResultsDir,
		"scheduler":      a.settings.Scheduler,
	} {
		if !reflect.ValueOf(value).IsZero() {
			values[key] = fmt.Sprintf("%#v", value)
		}
	}
	for _, name := range variables {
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

// dropped names the entries that the engine still acts on, and that the config file no longer has.
func (a *cli) dropped(running daemon.State) []string {
	if a.settings.Config == "" { // A command with no config file takes the engine as it is.
		return nil
	}
	own := a.surroundings()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(running.Secrets.Hashes)), func(name string) bool {
		section, _, _ := strings.Cut(name, ".")
		return own[name] != "" || !slices.Contains([]string{"agents", "http", "models", "webhooks"}, section)
	})
}

func (a *cli) checkRunningEngine(running daemon.State) error {
	return a.refuseOthers(running, a.engineValues(), "")
}

func (a *cli) checkRunningWorker(running daemon.State) error {
	if err := a.checkRunningEngine(running); err != nil {
		return err
	}
	if err := a.refuseOthers(running, a.settings.WorkerValues(), "pick a profile with --agent, "); err != nil {
		return err
	}
	if err := a.checkRunningKeys(running.Settings); err != nil {
		return err
	}
	a.warnOfSandbox()
	if differing := running.Secrets.Differing(a.surroundings()); len(differing) > 0 {
		a.notef("warning: the running engine was started with another %s: to use this shell's, run `dormouse stop` first",
			strings.Join(differing, " and "))
	}
	if dropped := a.dropped(running); len(dropped) > 0 {
		a.notef("warning: the running engine has %s, which %s does not: to be rid of that, run `dormouse stop` first",
			strings.Join(dropped, " and "), a.settings.Config)
	}
	if running.Version != version() {
		a.notef("warning: the running engine is dormouse %s, and this is %s: to replace it, run `dormouse stop`", running.Version, version())
	}
	return nil
}

// checkRunningKeys keeps a command from sending plain text to an engine that encrypts, or what one cannot read.
func (a *cli) checkRunningKeys(running map[string]string) error {
	if problem := compareKeys(a.settings.PayloadKeys.IDs(), splitIDs(running[payloadKeyIDs])); problem != "" {
		return usagef("the running engine %s: %s, or end that engine with `dormouse stop`", problem, keyMend)
	}
	return nil
}

// warnOfSandbox says here what a background engine says only in its log.
func (a *cli) warnOfSandbox() {
	report, _ := a.checkSandbox() // An engine has started with these settings, or refused them itself.
	for _, warning := range report.Warnings {
		a.notef("warning: %s", warning)
	}
}

// refuseOthers fails on the first setting that was asked for and that the engine does not have.
func (a *cli) refuseOthers(running daemon.State, wanted map[string]string, otherMend string) error {
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if a.settings.Given(name) && wanted[name] != running.Settings[name] {
			return usagef("%s asks for %s, but the running engine has --%s %s: drop it, %sor end that engine with `dormouse stop`",
				a.settings.Source(name), wanted[name], name, cmp.Or(running.Settings[name], "unset"), otherMend)
		}
	}
	return nil
}

// checkOutsideWorker refuses flags that this command could only ignore. A variable or the config
// file is let be, since the worker is likely to read the same one.
func (a *cli) checkOutsideWorker() error {
	for _, name := range slices.Sorted(maps.Keys(a.settings.WorkerValues())) {
		if a.settings.GivenAsFlag(name) {
			return usagef("--%[1]s belongs to the worker, which with --address is another process: "+
				"drop it, pick a profile with --agent, or stop that worker and start it with --%[1]s", name)
		}
	}
	return nil
}
