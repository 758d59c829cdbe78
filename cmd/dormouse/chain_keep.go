package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/providers"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

func (a *cli) chainAddCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "add FILE",
		Short: "Save a chain, to be run by name",
		Long:  "Check the chain in a YAML or JSON file, and save it. It replaces any of its name. Nothing is run.",
		Args:  cobra.ExactArgs(1),
		RunE:  func(cmd *cobra.Command, args []string) error { return a.addChain(cmd.Context(), args[0]) },
	}
}

func (a *cli) addChain(ctx context.Context, path string) error {
	if a.settings.GivenAsFlag("model") {
		return usagef("--model is for one run, and a saved chain keeps its own: give it to `dormouse chain run`")
	}
	definition, err := a.readChain(ctx, path)
	if err != nil {
		return err
	}
	c, err := a.keep(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := checkChain(ctx, c, definition, nil); err != nil {
		return err
	}
	if err := c.Store.PutChain(ctx, definition); err != nil {
		return err
	}
	return a.report("saved chain "+render.Quote(definition.Name), map[string]any{"chain": definition.Name})
}

func (a *cli) chainSubmitCommand() *cobra.Command {
	var flags chainFlags
	cmd := &cobra.Command{
		Use:   "submit FILE|NAME",
		Short: "Leave a run pending, for the scheduler",
		Long: "Leave a run of a chain pending, and print its id. The scheduler starts pending runs a few at a time,\n" +
			"the highest priority first.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFrom(cobra.ShellCompDirectiveDefault, chainNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			err := flags.check(cmd)
			if err == nil {
				err = a.submitChain(cmd.Context(), args[0], &flags)
			}
			return blameRun(flags.id, err)
		},
	}
	flags.bindInput(cmd)
	cmd.Flag("id").Usage = "the run's id; one that has results needs --fresh (default: a new one)"
	return cmd
}

func (a *cli) submitChain(ctx context.Context, source string, f *chainFlags) error {
	in, err := a.chainInput(ctx, source, f)
	if err != nil {
		return err
	}
	c, err := a.connectChains(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := a.checkStrategies(ctx, c, in); err != nil {
		return err
	}
	if err := f.storeAttachments(ctx, c); err != nil {
		return err
	}
	if err := c.starter().Submit(ctx, f.id, in); err != nil {
		return err
	}
	render.Note(a.stderr, "to see how it stands: dormouse chain show %s", render.Quote(f.id))
	return a.report(f.id, map[string]any{"id": f.id, "status": api.StatusPending})
}

// checkStrategies refuses a strategy that the embedded worker does not have. Nobody waits for a
// submitted run, so its failure would go unseen.
func (a *cli) checkStrategies(ctx context.Context, c *connection, in api.ChainInput) error {
	if a.settings.Address != "" || in.Model != "" {
		return nil
	}
	for _, task := range in.Chain.Tasks {
		if task.Status == api.StatusCompleted {
			continue
		}
		if err := c.loadTemplate(ctx, &task); err != nil {
			return err
		}
		if strategy := task.Template.Provider(); strategy != "" && !c.mayHave(strategy) {
			return usagef("task %s: strategy %.60q is not a provider of the running engine: mend it, "+
				"or name it under providers in the config file and run `dormouse stop`", task.Name(), strategy)
		}
	}
	return nil
}

// mayHave reports whether a strategy is built in, or was in the embedded engine's config file.
func (c *connection) mayHave(strategy string) bool {
	for key := range c.Engine.Settings {
		if strings.EqualFold(key, "providers."+strategy) {
			return true
		}
	}
	// Whether the engine has a built-in one can depend on its environment, and the last two are names for ollama.
	strategy = strings.ToLower(strategy)
	return providers.Find(strategy).Name != "" || slices.Contains([]string{"scripted", "ollama-slim", "gpt-oss"}, strategy)
}

func (a *cli) chainCancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "cancel ID",
		Short:             "Cancel a run or a batch, pending or running",
		Long:              "Stop a run's model calls, and end it. What has completed stays, and `chain resume` goes on from there.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFrom(cobra.ShellCompDirectiveNoFileComp, runIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			return blameRun(args[0], a.cancelRun(cmd.Context(), args[0]))
		},
	}
}

func (a *cli) cancelRun(ctx context.Context, id string) error {
	c, err := a.reachRun(ctx, id)
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, stop := context.WithTimeout(ctx, cancelPatience)
	defer stop()
	status, err := c.starter().CancelRun(ctx, id)
	if errors.Is(err, context.DeadlineExceeded) {
		return errCancelUnseen
	} else if err != nil {
		return err
	}
	line := "cancelled " + render.Quote(id)
	if status != api.StatusCancelled {
		line = fmt.Sprintf("%s has ended already: its status is %s", render.Quote(id), status)
	}
	return a.report(line, map[string]any{"id": id, "status": status})
}

func (a *cli) chainRmCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rm ID|NAME",
		Short:             "Remove a run, a batch or a saved chain for good",
		Long:              "End a run or a batch, and delete its results and histories. If no run has that id, delete the saved chain of that name.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFrom(cobra.ShellCompDirectiveNoFileComp, runIDs, chainNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.app.WithRoom(func() error { return a.removeRun(cmd.Context(), args[0]) })
		},
	}
}

func (a *cli) removeRun(ctx context.Context, id string) error {
	if err := a.app.CheckNoOutsideWorker(ctx); err != nil {
		return err
	}
	c, err := a.reachRun(ctx, id)
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err := c.Store.Run(ctx, store.RunKey{ID: id}); err == nil {
		c = a.reachHistories(ctx, c)
		defer c.Close()
	}
	kind, key := "run", "id"
	if err = a.app.Keeper(c.Conn).RemoveRun(ctx, id); errors.Is(err, store.ErrNotFound) {
		kind, key, err = "chain", "chain", c.Store.DeleteChain(ctx, id)
	}
	if errors.Is(err, store.ErrNotFound) {
		return noRunOrChain(id)
	} else if err != nil {
		return err
	}
	return a.report("removed "+kind+" "+render.Quote(id), map[string]any{key: id, "removed": true})
}

func noRunOrChain(name string) error {
	return usagef("there is no run or saved chain %s: `dormouse chain ls` lists them", render.Quote(name))
}
