package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.temporal.io/api/enums/v1"

	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/job/providers"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/llm"
)

// checkTimeout bounds each of the doctor's checks.
const checkTimeout = 20 * time.Second

// The outcomes of a [Check].
const (
	CheckOK   = "ok"
	CheckWarn = "warn"
	CheckFail = "fail"
)

// Check is one thing that the doctor looked at.
type Check struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	Detail string `json:"detail"`
	// Advice says what to do about a warning. A failure's Detail is an error, which ends with its own.
	Advice string `json:"mend,omitempty"`
}

func passed(format string, args ...any) Check {
	return Check{Status: CheckOK, Detail: fmt.Sprintf(format, args...)}
}

func warned(detail, advice string) Check {
	return Check{Status: CheckWarn, Detail: detail, Advice: advice}
}

func failed(err error) Check { return Check{Status: CheckFail, Detail: err.Error()} }

// Doctor checks all that an agent needs. It starts no engine, calls no tool and spends no tokens.
func (a *App) Doctor(ctx context.Context) (checks []Check) {
	for _, step := range []struct {
		name    string
		examine func(context.Context) Check
	}{
		{"python", a.CheckPython},
		{"packages", a.examinePackages},
		{"sandbox", a.examineSandbox},
		{"loopback", a.examineLoopback},
		{"engine", a.examineEngine},
		{"store", a.examineStore},
		{"providers", a.examineProviders},
		{"model", a.examineModel},
		{"profiles", a.examineProfiles},
		{"skills", a.examineSkills},
		{"local", a.examineLocal},
	} {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		check := step.examine(ctx)
		cancel()
		check.Name = step.name
		checks = append(checks, check)
	}
	return checks
}

// CheckPython checks that the interpreter can run cells and save their variables.
func (a *App) CheckPython(ctx context.Context) Check {
	bench, err := kernel.New(kernel.Config{Dir: a.Settings.DataDir, Python: a.Settings.Python})
	if err != nil {
		return failed(err)
	}
	defer bench.Close()
	python, err := bench.Check(ctx)
	if err != nil {
		return failed(err)
	}
	pickler, err := bench.CheckPickler(ctx)
	if err != nil {
		return warned(fmt.Sprintf("%s at %s", python.Version, python.Path), err.Error())
	}
	return passed("%s at %s\n%s", python.Version, python.Path, pickler)
}

func (a *App) examinePackages(ctx context.Context) Check {
	bench, err := kernel.New(kernel.Config{Dir: a.Settings.DataDir, Python: a.Settings.Python})
	if err != nil {
		return failed(err)
	}
	defer bench.Close()
	installer, err := bench.Installer(ctx, nil)
	if err != nil {
		return warned("none can be installed", "they need a Python")
	}
	description, err := installer.Check(ctx)
	if err != nil {
		return warned("none can be installed", err.Error())
	}
	return passed("%s", description)
}

// CheckSandbox reports how far this system can confine cells as the settings ask.
func (a *App) CheckSandbox() (kernel.SandboxReport, error) {
	bench, err := a.workbench()
	if err != nil {
		return kernel.SandboxReport{}, err
	}
	defer bench.Close()
	return bench.CheckSandbox()
}

func (a *App) workbench() (*kernel.Workbench, error) {
	return kernel.New(kernel.Config{Dir: a.Settings.DataDir, Python: a.Settings.Python, Sandbox: a.Settings.Sandbox()})
}

func (a *App) examineLoopback(ctx context.Context) Check {
	bench, err := a.workbench()
	if err != nil {
		return failed(err)
	}
	defer bench.Close()
	if bench.Network() == kernel.NetworkAll {
		return passed("cells share this host's")
	}
	if err := bench.CheckLoopback(ctx); err != nil {
		return warned(err.Error(), "if they must, let Python make namespaces: on Ubuntu give it an AppArmor profile with userns, "+
			"and in Docker run as another user than root, with a seccomp profile that allows unshare and pidfd_getfd")
	}
	return passed("each session has its own, for the servers that its cells start")
}

func (a *App) examineSandbox(context.Context) Check {
	report, err := a.CheckSandbox()
	if err != nil {
		return failed(err)
	}
	var lines []string
	if report.LandlockABI > 0 {
		lines = append([]string{fmt.Sprintf("Landlock ABI %d and seccomp", report.LandlockABI)}, report.Enforced...)
	}
	detail := strings.Join(append(lines, report.Warnings...), "\n")
	if len(report.Warnings) > 0 {
		return warned(detail, "run only models and prompts that you trust, or run the worker in a container")
	}
	return passed("%s", detail)
}

func (a *App) examineEngine(ctx context.Context) Check {
	a.configWarned = true // This check says it.
	c, err := a.build(ctx, a.findEngine, a.dialEngine)
	if err != nil {
		return failed(err)
	}
	defer c.Close()
	switch {
	case !a.embedded():
		return a.examineOutsideTemporal(ctx, c)
	case c.Embedded():
		if err := a.checkEngineKeys(c.Engine); err != nil {
			return failed(err)
		}
		switch read := c.Engine.Config; {
		case read.Error != "":
			return failed(errors.New(keepsConfig + read.Error))
		case len(read.Restart) > 0:
			return warned(needsRestart(read.File, read.Restart), "run `dormouse stop`")
		}
		return passed("running at %s, Web UI at %s, console at %s", c.Address, c.Engine.UIURL, cmp.Or(c.Engine.ConsoleURL, "no port"))
	}
	if err := errors.Join(checkPort("--port", a.Settings.Port), checkPort("--ui-port", a.Settings.UIPort), checkPort("--console-port", a.Settings.ConsolePort)); err != nil {
		return failed(fmt.Errorf("none is running, and none can start\n%w", err))
	}
	return passed("none is running; a command that needs one starts it on port %d", a.Settings.Port)
}

func checkPort(flag string, port int) error {
	if PortFree(port) {
		return nil
	}
	return fmt.Errorf("another program has port %d: pick another with %s", port, flag)
}

// PortFree reports whether an engine could listen on a port of loopback.
func PortFree(port int) bool {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	return err == nil && listener.Close() == nil
}

// examineOutsideTemporal checks that the task queue has a worker, with this process's store and keys.
func (a *App) examineOutsideTemporal(ctx context.Context, c *Conn) Check {
	queue, err := c.Temporal.DescribeTaskQueue(ctx, c.TaskQueue, enums.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return failed(fmt.Errorf("ask %s about task queue %s: %w: check --address and --namespace", c.Address, c.TaskQueue, err))
	}
	if len(queue.GetPollers()) == 0 {
		return warned(fmt.Sprintf("%s answers, but no worker polls task queue %s", c.Address, c.TaskQueue), "run: dormouse worker --address "+c.Address)
	}
	well := passed("%s answers, and task queue %s has a worker", c.Address, c.TaskQueue)
	if ids := a.Settings.PayloadKeys.IDs(); len(ids) > 0 {
		well.Detail += "\npayloads are encrypted with key " + ids[0]
	}
	if a.peekStore(ctx, c) != nil {
		return well // The store's own check says what is wrong with it.
	}
	differences, err := a.peerDifferences(ctx, c.Temporal, c.Store)
	if err != nil {
		return failed(err)
	}
	if len(differences) > 0 {
		return warned(strings.Join(differences, "\n"), fmt.Sprintf("a worker that has ended counts for up to %v more", peerLife))
	}
	return well
}

// engineIfAny is [App.FindEngine] for the checks that come after the engine's own, which has reported any error.
func (a *App) engineIfAny(ctx context.Context) *Conn {
	c := a.newConn()
	_ = a.findEngine(ctx, c)
	return c
}

func (a *App) examineStore(ctx context.Context) Check {
	c := a.engineIfAny(ctx)
	defer c.Close()
	wanted := c.Location
	if err := a.peekStore(ctx, c); err != nil {
		return failed(err)
	}
	if c.Location != wanted {
		return passed("%s will be made on first use", wanted)
	}
	rows, err := c.Store.Sessions(ctx)
	if err != nil {
		return failed(err)
	}
	return passed("%s; sessions: %d", wanted, len(rows))
}

// examineProviders asks each server that the config file or a variable sets up whether it answers, and takes
// the key. One that only a variable sets up may be meant for another program, so its fault is a warning.
func (a *App) examineProviders(ctx context.Context) Check {
	if _, err := providers.FromEnvironment(); err != nil { // No worker would start.
		return failed(err)
	}
	entries := map[string]providers.Entry{}
	for _, builtin := range providers.Table {
		if len(builtin.Set()) > 0 {
			entries[builtin.Name] = providers.Entry{Type: builtin.Type}
		}
	}
	maps.Copy(entries, a.Settings.Providers)
	if len(entries) == 0 {
		return passed("none is set up: for a hosted model, set OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY")
	}

	names := slices.Sorted(maps.Keys(entries))
	lines := make([]string, len(names))
	faults := make([]error, len(names))
	var checking sync.WaitGroup
	for i, name := range names {
		checking.Go(func() { lines[i], faults[i] = probeProvider(ctx, name, entries[name]) })
	}
	checking.Wait()

	status := CheckOK
	for i, name := range names {
		_, named := a.Settings.Providers[name]
		switch {
		case faults[i] == nil:
			continue
		case named:
			status = CheckFail
		case status == CheckOK:
			status = CheckWarn
		}
		lines[i] = fmt.Sprintf("%s: %v", name, faults[i])
	}
	return Check{Status: status, Detail: strings.Join(lines, "\n")}
}

func probeProvider(ctx context.Context, name string, entry providers.Entry) (line string, _ error) {
	provider, err := providers.New(name, entry)
	if err != nil {
		return "", err
	}
	if checker, ok := provider.(llm.Checker); ok {
		err = checker.Check(ctx, "")
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%s did not answer in %v; check that address, and any proxy", provider.URL(), checkTimeout)
	}
	return name + " answers at " + provider.URL(), err
}

func (a *App) examineModel(ctx context.Context) Check {
	c := a.engineIfAny(ctx)
	defer c.Close()
	model := cmp.Or(a.Settings.Model, a.Settings.Agents[config.DefaultAgent].Model, c.Engine.Model)
	if model == "" {
		return warned("none is set", "give --model, such as openai/gpt-6.2-sol or ollama/qwen3, or set DORMOUSE_MODEL")
	}
	url, err := a.probeModel(ctx, model)
	if err != nil {
		return failed(err)
	}
	if strings.HasSuffix(url, ":") { // A provider that is no server, such as the scripted one, has only a scheme.
		return passed("%s", model)
	}
	return passed("%s at %s", model, url)
}

// probeModel asks a model's provider whether it could serve the model, and returns the provider's URL.
func (a *App) probeModel(ctx context.Context, model string) (url string, _ error) {
	provider, name, err := a.resolveModel(model)
	if err != nil {
		return "", err
	}
	if checker, ok := provider.(llm.Checker); ok {
		if err := checker.Check(ctx, name); err != nil {
			return "", fmt.Errorf("%s: %w", model, err)
		}
	}
	return provider.URL(), nil
}

// examineProfiles checks the config file's profiles, and the services and webhooks that they use.
func (a *App) examineProfiles(ctx context.Context) Check {
	var faults []error
	names := slices.Sorted(maps.Keys(a.Settings.Agents))
	for _, name := range names {
		for _, err := range a.profileFaults(ctx, a.Settings.Agents[name]) {
			faults = append(faults, fmt.Errorf("agents.%s: %w", name, err))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.Settings.Webhooks)) {
		if err := a.Settings.Webhooks[name].Expand().Validate(); err != nil {
			faults = append(faults, fmt.Errorf("webhooks.%s: %w", name, err))
		}
	}
	if len(faults) > 0 {
		return failed(errors.Join(faults...))
	}
	summary := a.ownSummary()
	warnings := summary.unsetLines()
	for _, name := range names {
		if warning := summary.Profiles[name].Warning; warning != "" {
			warnings = append(warnings, warning)
		}
	}
	if len(warnings) > 0 {
		return warned(strings.Join(warnings, "\n"), "change the config file, or the settings and variables that the worker starts with")
	}
	return passed("%s", cmp.Or(strings.Join(names, ", "), "none; `dormouse init` writes a config file with examples"))
}

func (a *App) profileFaults(ctx context.Context, agent config.Agent) []error {
	faults := []error{a.probeWorkbench(ctx, agent)}
	for _, tool := range agent.Tools {
		name, _, _ := strings.Cut(tool, "/")
		_, server := a.Settings.MCP[name]
		if _, service := a.Settings.HTTP[name]; !server && !service {
			faults = append(faults, fmt.Errorf("there is no tool %q: add it under mcp or http", name))
		}
	}
	models := []string{agent.Model}
	if agent.Review.Model != nil {
		models = append(models, agent.Review.Model.Model)
	}
	own := a.newConn()
	if agent.Model == "" && a.Settings.Model != "" { // The model's own check has probed it.
		faults = append(faults, a.checkPrice(own, AnchorScript(a.Settings.Model), agent.Budget))
	}
	for _, model := range slices.Compact(models) {
		if model != "" {
			_, err := a.Quiet().probeModel(ctx, model)
			faults = append(faults, err, a.checkPrice(own, model, agent.Budget))
		}
	}
	return slices.DeleteFunc(faults, func(err error) bool { return err == nil })
}

// probeWorkbench checks a profile's Python and sandbox, where they are not the worker's own.
func (a *App) probeWorkbench(ctx context.Context, agent config.Agent) error {
	if agent.Python == "" && agent.Network == "" && len(agent.AllowRead)+len(agent.AllowWrite) == 0 {
		return nil
	}
	sandbox := a.Settings.Sandbox()
	sandbox.Network = cmp.Or(agent.Network, sandbox.Network)
	sandbox.AllowRead = slices.Concat(sandbox.AllowRead, agent.AllowRead)
	sandbox.AllowWrite = slices.Concat(sandbox.AllowWrite, agent.AllowWrite)
	bench, err := kernel.New(kernel.Config{Dir: a.Settings.DataDir, Python: cmp.Or(agent.Python, a.Settings.Python), Sandbox: sandbox})
	if err != nil {
		return err
	}
	defer bench.Close()
	if _, err := bench.Check(ctx); err != nil {
		return err
	}
	_, err = bench.CheckSandbox()
	return err
}

func (a *App) examineLocal(ctx context.Context) Check {
	c := a.engineIfAny(ctx)
	defer c.Close()
	status, err := a.LocalProvider(c).Status(ctx)
	if err != nil {
		return warned("Hugging Face folders cannot run", err.Error())
	}
	return passed("%s", status)
}
