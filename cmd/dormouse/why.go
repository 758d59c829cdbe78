package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
)

func (a *cli) whyCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "why SESSION",
		Short:             "Say what a session waits for, and how to move it",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeSession,
		RunE:              func(cmd *cobra.Command, args []string) error { return blame(args[0], a.why(cmd.Context(), args[0])) },
	}
}

func (a *cli) why(ctx context.Context, session string) error {
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	why, err := c.starter().Why(ctx, session)
	if err != nil {
		return err
	}
	if !a.settings.JSON {
		return a.report(c.explain(why), nil)
	}
	return render.JSON(a.stdout, struct {
		starter.Explanation
		Why string `json:"why"`
	}{why, c.explain(why)})
}

func (c *connection) explain(why starter.Explanation) string {
	return render.Why(why, c.workerFor(why.TaskQueue), time.Now())
}

// workerFor is the command that starts a worker for a task queue.
func (c *connection) workerFor(queue string) string {
	command := "dormouse worker --address " + c.Address
	if c.Namespace != "default" {
		command += " --namespace " + render.Quote(c.Namespace)
	}
	if queue != api.DefaultTaskQueue {
		command += " --task-queue " + render.Quote(queue)
	}
	return command
}
