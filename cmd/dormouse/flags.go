package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/defaults"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/text/outfile"
	"github.com/dormouse/dormouse/internal/text/requirement"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/starter"
)

// turnFlags are the flags that run and chat share.
type turnFlags struct {
	session string
	files   []string
	dir     string
	local   app.LocalFlags
	input   api.TurnInput
}

func (f *turnFlags) bind(c *cli, cmd *cobra.Command) {
	flags := new(pflag.FlagSet)
	flags.StringVarP(&f.session, "session", "s", "", "the `name` of the session to start or go on with (default: a new one)")
	flags.Var(c.textFlag("system", &f.input.System), "system", "more instructions for the system prompt; the session remembers them")
	flags.StringArrayVarP(&f.files, "file", "f", nil, "the `path` of a file or folder to copy into the workspace; repeatable")
	flags.StringVar(&f.dir, "dir", "", "a `folder`, such as a repository, that the workspace starts as a copy of; see diff and apply")
	addPackageFlag(flags, &f.input.Packages)
	flags.IntVar(&f.input.MaxSteps, "max-steps", 0, fmt.Sprintf("model calls allowed between two sleeps (default %d)", defaults.MaxSteps))
	flags.Var((*durationFlag)(&f.input.CellBudget), "cell-budget", fmt.Sprintf("how long one cell may run (default %s)", defaults.CellBudget))
	flags.Var((*durationFlag)(&f.input.StepTimeout), "step-timeout", "how long one model call may take, with its retries (default: no limit)")
	flags.BoolVar(&f.input.Nudge, "nudge", false, "remind a silent agent to speak: always, or with =false never (default: if it answers in prose)")
	addFlagGroup(cmd, "Turn flags", flags)
	completeFlag(cmd, "session", c.completeAnySession)
	addAgentFlags(c, cmd, &f.input)
	addLocalFlags(cmd, &f.local)
}

func addPackageFlag(flags *pflag.FlagSet, packages *api.Packages) {
	flags.Var(setter{"spec", func(text string) error {
		*packages += api.Packages(text + "\n")
		return requirement.Check(strings.TrimSpace(text))
	}}, "package", "a Python package, such as pandas or 'httpx>=0.27'; repeatable, and the session keeps it")
}

// check refuses flags that are wrong, and names the session if the user did not.
func (f *turnFlags) check(a *app.App, cmd *cobra.Command) (err error) {
	if cmd.Flags().Changed("max-steps") && f.input.MaxSteps < 1 {
		return app.Invalidf("--max-steps: got %d, want a whole number above zero", f.input.MaxSteps)
	}
	if err := blobfile.CheckLocal(f.files...); err != nil {
		return app.Invalidf("--file: %w", err)
	}
	if cmd.Flags().Changed("dir") {
		f.dir, err = a.ResolveFolder(f.dir)
		if err != nil {
			return err
		}
	}
	f.input.NoNudge = cmd.Flags().Changed("nudge") && !f.input.Nudge
	if !cmd.Flags().Changed("session") {
		f.session = newName(cmd.Name())
	}
	return nil
}

// start begins a turn, or prompts the open one. The folder, the files and the packages go with the first prompt only.
func (f *turnFlags) start(ctx context.Context, a *app.App, conn *app.Conn) (_ *starter.Turn, err error) {
	in := f.input
	in.FilesBlob, err = a.Upload(ctx, conn, f.session, f.dir, f.files)
	if err != nil {
		return nil, err
	}
	turn, err := conn.Starter().Start(ctx, f.session, in)
	if err == nil {
		f.dir, f.files = "", nil
		f.input.Packages = ""
	}
	return turn, err
}

// newName makes up the name of a session or a run.
func newName(kind string) string { return kind + "-" + strings.ToLower(rand.Text()[:6]) }

// countFlag is the value of a flag that takes a whole number above zero, such as the example.
func countFlag[N int | int64](n *N, example N) setter {
	return setter{"count", func(text string) error {
		parsed, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
		if err != nil || parsed < 1 {
			return fmt.Errorf("%q is not a whole number above zero: use digits, such as %d", text, example)
		}
		*n = N(parsed)
		return nil
	}}
}

func addBudgetFlags(flags *pflag.FlagSet, budget *api.Budget, whose string) {
	flags.Var(countFlag(&budget.Tokens, 100_000), "budget-tokens", "the most tokens that "+whose+" may use")
	flags.Var(setter{"dollars", func(text string) error {
		usd, err := strconv.ParseFloat(strings.TrimPrefix(text, "$"), 64)
		if err != nil || usd <= 0 || math.IsNaN(usd) || math.IsInf(usd, 0) {
			return fmt.Errorf("%q is not a number of dollars above zero: use one such as 2.50", text)
		}
		budget.USD = usd
		return nil
	}}, "budget-usd", "the most that they may spend; the config file must have the model's price")
}

// addAgentFlags declares the flags for a turn's profile, budget, result and effort. [app.App.ConnectFor] checks
// them against the worker's profiles and prices.
func addAgentFlags(c *cli, cmd *cobra.Command, in *api.TurnInput) {
	flags := new(pflag.FlagSet)
	flags.Var(setter{"name", func(text string) error {
		if text == "" {
			return errors.New("it is empty: name a profile under agents in the config file")
		}
		in.Agent = text
		return nil
	}}, "agent", "a profile from the config file; the session remembers it")
	addBudgetFlags(flags, &in.Budget, "the agent and its children")
	flags.Var((*durationFlag)(&in.Budget.Per), "budget-per", "the period after which the budget renews (default: it is for this turn)")
	flags.Var(c.lateFlag("result-schema", "file|json", func(text string) (err error) {
		in.ResultSchema, err = app.ReadSchema(text, c.settings.Encoding)
		return err
	}), "result-schema", "a JSON Schema, in JSON or YAML, that the value given to runtime.finish must fit")
	flags.Var(setter{"level", func(text string) error {
		effort := strings.ToLower(strings.TrimSpace(text))
		if effort == "" {
			return errors.New("it is empty: use a level that the model knows, such as low, medium or high")
		}
		in.Options = &api.ModelOptions{ReasoningEffort: effort}
		return nil
	}}, "reasoning-effort", "how hard the model thinks in this turn, such as low, medium or high")
	addContextFlag(flags, &in.Context)
	addFlagGroup(cmd, "Agent flags", flags)
	completeFlag(cmd, "agent", c.completeAgent)
}

// addLocalFlags declares the flags that name a local model, or add to the one that --model names.
func addLocalFlags(cmd *cobra.Command, f *app.LocalFlags) {
	flags := new(pflag.FlagSet)
	flags.StringVar(&f.Path, "model-path", "", "a Hugging Face folder, a GGUF file or a hub id")
	flags.StringVar(&f.Adapter, "adapter-path", "", "its adapter: a PEFT folder or hub id, or a GGUF LoRA")
	flags.BoolVar(&f.BaseOnly, "base-only", false, "leave the adapter's weights out, and keep its tokenizer and chat template")
	flags.BoolVar(&f.LoadIn4Bit, "load-in-4bit", false, "quantize the model as it loads; needs a CUDA GPU")
	flags.BoolVar(&f.TrustRemoteCode, "trust-remote-code", false, "run the Python code that comes with the model")
	addFlagGroup(cmd, "Local model flags", flags)
}

// setter is a flag with no default, whose value goes where set puts it.
type setter struct {
	kind string
	set  func(text string) error
}

func (s setter) Type() string          { return s.kind }
func (s setter) String() string        { return "" }
func (s setter) Set(text string) error { return s.set(text) }

// lateFlag is a [setter] that runs once the settings are loaded, as it needs one that may come later on the line.
func (c *cli) lateFlag(name, kind string, set func(text string) error) setter {
	return setter{kind, func(text string) error {
		c.afterLoad = append(c.afterLoad, func() error {
			if err := set(text); err != nil {
				return app.Invalidf("%s: %w", c.settings.Source(name), err)
			}
			return nil
		})
		return nil
	}}
}

// textFlag takes text that a shell may have pasted in from a file, in that file's encoding.
func (c *cli) textFlag(name string, target *string) setter {
	return c.lateFlag(name, "string", func(text string) (err error) {
		*target, err = c.settings.Encoding.Argument(text)
		return err
	})
}

// durationFlag reads a duration as workflow input does.
type durationFlag api.Duration

func (*durationFlag) Type() string { return "duration" }

func (d *durationFlag) String() string {
	if *d == 0 {
		return ""
	}
	return api.Duration(*d).String()
}

func (d *durationFlag) Set(text string) error {
	parsed, err := api.ParseDuration(text)
	if err == nil && parsed <= 0 {
		err = errors.New("want a duration above zero")
	}
	*d = durationFlag(parsed)
	return err
}

// readText returns an argument, or standard input if it is "-".
func (c *cli) readText(argument string) (string, error) {
	if argument != "-" {
		text, err := c.settings.Encoding.Argument(argument)
		if err != nil {
			return "", app.Invalidf("the text on the command line: %w", err)
		}
		return text, nil
	}
	data, err := c.settings.Encoding.ReadAll(c.stdin, limits.MaxTextBytes)
	if errors.Is(err, textfile.ErrTooLong) {
		return "", app.Invalidf("standard input holds more than the limit of %d MiB: send less", limits.MaxTextBytes>>20)
	}
	if err != nil {
		return "", app.Invalidf("standard input: %w", err)
	}
	return strings.TrimRight(string(data), "\n"), nil
}

// checkOut refuses an --out that cannot be written or is one of the inputs. One that is standard output
// under another name becomes "-".
func checkOut(cmd *cobra.Command, out *outfile.Path, inputs ...string) error {
	if cmd.Flags().Changed("out") && *out == "" {
		return app.Invalidf("--out is empty: name a file")
	}
	*out = out.OrStdout()
	if err := out.Check(inputs...); err != nil {
		return app.Invalidf("--out: %w", err)
	}
	return nil
}
