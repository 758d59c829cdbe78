package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/api/enums/v1"

	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/worker"
)

// checkTimeout bounds each of the doctor's checks.
const checkTimeout = 20 * time.Second

func (a *cli) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check Python, the sandbox, the engine, the store, providers, the model and profiles",
		Long:  "Check what an agent needs, and say how to mend what is wrong. It starts nothing and spends no tokens.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.doctor(cmd.Context()) },
	}
}

func (a *cli) doctor(ctx context.Context) error {
	var checks []render.Check
	for _, examine := range []struct {
		name  string
		check func(context.Context) render.Check
	}{
		{"python", a.examinePython},
		{"sandbox", a.examineSandbox},
		{"engine", a.examineEngine},
		{"store", a.examineStore},
		{"providers", a.examineProviders},
		{"model", a.examineModel},
		{"profiles", a.examineProfiles},
		{"local", a.examineLocal},
	} {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		check := examine.check(ctx)
		cancel()
		check.Name = examine.name
		checks = append(checks, check)
	}

	healthy := !slices.ContainsFunc(checks, func(check render.Check) bool { return check.Status == render.CheckFail })
	if !a.settings.JSON {
		render.Checks(a.stdout, checks)
	} else if err := render.JSON(a.stdout, map[string]any{"ok": healthy, "checks": checks}); err != nil {
		return err
	}
	if !healthy {
		return errors.New("some checks failed")
	}
	return nil
}

func passed(format string, args ...any) render.Check {
	return render.Check{Status: render.CheckOK, Detail: fmt.Sprintf(format, args...)}
}

func doubted(detail, mend string) render.Check {
	return render.Check{Status: render.CheckWarn, Detail: detail, Mend: mend}
}

// failed needs no mend of its own for an error of ours, which ends with one.
func failed(err error) render.Check {
	return render.Check{Status: render.CheckFail, Detail: err.Error()}
}

func (a *cli) examinePython(ctx context.Context) render.Check {
	bench, err := kernel.New(kernel.Config{Dir: a.settings.DataDir, Python: a.settings.Python})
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
		return doubted(fmt.Sprintf("%s at %s", python.Version, python.Path), err.Error())
	}
	return passed("%s at %s\n%s", python.Version, python.Path, pickler)
}

func (a *cli) examineSandbox(context.Context) render.Check {
	report, err := a.checkSandbox()
	if err != nil {
		return failed(err)
	}
	var lines []string
	if report.LandlockABI > 0 {
		lines = append([]string{fmt.Sprintf("Landlock ABI %d and seccomp", report.LandlockABI)}, report.Enforced...)
	}
	detail := strings.Join(append(lines, report.Warnings...), "\n")
	if len(report.Warnings) > 0 {
		return doubted(detail, "run only models and prompts that you trust, or run the worker in a container")
	}
	return passed("%s", detail)
}

func (a *cli) checkSandbox() (kernel.SandboxReport, error) {
	bench, err := kernel.New(kernel.Config{Dir: a.settings.DataDir, Python: a.settings.Python, Sandbox: a.settings.Sandbox()})
	if err != nil {
		return kernel.SandboxReport{}, err
	}
	defer bench.Close()
	return bench.CheckSandbox()
}

func (a *cli) examineEngine(ctx context.Context) render.Check {
	c, err := a.open(ctx, a.findEngine, func(context.Context, *connection) error { return nil })
	if err != nil {
		return failed(err)
	}
	defer c.Close()
	switch {
	case c.Temporal == nil:
		if err := errors.Join(checkPort("--port", a.settings.Port), checkPort("--ui-port", a.settings.UIPort)); err != nil {
			return failed(fmt.Errorf("none is running, and none can start\n%w", err))
		}
		return passed("none is running; a command that needs one starts it on port %d", a.settings.Port)
	case c.UIURL != "":
		if err := a.checkRunningKeys(c.settings); err != nil {
			return failed(err)
		}
		return passed("running at %s, Web UI at %s", c.Address, c.UIURL)
	}
	queue, err := c.Temporal.DescribeTaskQueue(ctx, c.TaskQueue, enums.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return failed(fmt.Errorf("ask %s about task queue %s: %w: check --address and --namespace", c.Address, c.TaskQueue, err))
	}
	if len(queue.GetPollers()) == 0 {
		return doubted(fmt.Sprintf("%s answers, but no worker polls task queue %s", c.Address, c.TaskQueue), "run: dormouse worker --address "+c.Address)
	}
	return a.examinePeers(ctx, c, passed("%s answers, and task queue %s has a worker", c.Address, c.TaskQueue))
}

func checkPort(flag string, port int) error {
	if portFree(port) {
		return nil
	}
	return fmt.Errorf("another program has port %d: pick another with %s", port, flag)
}

func portFree(port int) bool {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	return err == nil && listener.Close() == nil
}

func (a *cli) examineStore(ctx context.Context) render.Check {
	c := &connection{location: a.settings.Store}
	defer c.Close()
	_ = a.findEngine(ctx, c) // The engine's own check has said what is wrong with it.
	wanted := c.location
	if err := a.peekStore(ctx, c); err != nil {
		return failed(err)
	}
	if c.location != wanted {
		return passed("%s will be made on first use", wanted)
	}
	rows, err := c.Store.Sessions(ctx)
	if err != nil {
		return failed(err)
	}
	return passed("%s; sessions: %d", wanted, len(rows))
}

func (a *cli) examineModel(ctx context.Context) render.Check {
	engine := new(connection)
	defer engine.Close()
	_ = a.findEngine(ctx, engine) // The engine's own check has said what is wrong with it.
	model := cmp.Or(a.settings.Model, a.settings.Agents[config.DefaultAgent].Model, engine.Model)
	if model == "" {
		return doubted("none is set", "give --model, such as openai/gpt-6.2-sol or ollama/qwen3, or set DORMOUSE_MODEL")
	}
	url, err := a.probeModel(ctx, model)
	if err != nil {
		return failed(err)
	}
	if strings.HasSuffix(url, ":") { // It is nowhere, as a script is.
		return passed("%s", model)
	}
	return passed("%s at %s", model, url)
}

// probeModel asks a model's provider whether it could serve it, and returns where that one is.
func (a *cli) probeModel(ctx context.Context, model string) (url string, _ error) {
	options, err := a.providerOptions()
	if err != nil {
		return "", err
	}
	provider, name, err := worker.Provider(model, options...)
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
