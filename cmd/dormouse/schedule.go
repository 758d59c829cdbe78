package main

import (
	"context"
	"strings"
	"time"
	_ "time/tzdata" // Cron lines are read in zones that a slim image has no files for.

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
)

func scheduleCommand(c *cli) *cobra.Command {
	cmd := &cobra.Command{Use: "schedule", Short: "Wake an agent at set times"}
	cmd.AddCommand(scheduleAddCommand(c), scheduleLsCommand(c), scheduleRmCommand(c))
	return cmd
}

func scheduleAddCommand(c *cli) *cobra.Command {
	var s starter.Schedule
	cmd := &cobra.Command{
		Use:   "add SESSION (--every DURATION | --cron LINE) [TEXT]",
		Short: "Add a schedule that wakes a session",
		Long: `Send a session TEXT at each of the times, and start a turn if none is open. After downtime there is
one wake for all that were missed. The agent flags, --model and --package serve the turns that it
starts. Each wake is answered under the schedule's --context, or without one under the session's.`,
		Example: `  dormouse schedule add watcher --every 15m "Check the dashboards"
  dormouse schedule add digest --cron "30 9 * * mon-fri" --tz Europe/Berlin "Write the digest"`,
		Annotations:       about{startsEngine | takesModel | takesEncoding, "`id`, `session`, `every` or `cron` and `tz`, `text`, `turn_input`, `next`"}.annotations(),
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: c.completeSession,
		RunE: onSession(func(ctx context.Context, session string, text []string) (err error) {
			s.Session = session
			s.Text, err = c.readText(strings.Join(text, ""))
			if err != nil {
				return err
			}
			added, err := c.app.AddSchedule(ctx, s)
			if err != nil {
				return err
			}
			return c.report(render.AddedSchedule(added, time.Now()), added)
		}),
	}
	flags := cmd.Flags()
	flags.Var((*durationFlag)(&s.Every), "every", "the time between wakes, such as 15m or 1d, counted from now")
	flags.StringVar(&s.Cron, "cron", "", `minute, hour, day, month and weekday, such as "30 9 * * mon-fri"`)
	flags.StringVar(&s.Zone, "tz", "", "the `zone` of --cron, such as Europe/Berlin (default: this machine's)")
	flags.StringVar(&s.ID, "id", "", "the schedule's id; the same one again replaces it (default: made from the session, times, text and context)")
	addPackageFlag(flags, &s.Turn.Packages)
	addAgentFlags(c, cmd, &s.Turn)
	cmd.MarkFlagsOneRequired("every", "cron")
	cmd.MarkFlagsMutuallyExclusive("every", "cron")
	return cmd
}

func scheduleLsCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:               "ls [SESSION]",
		Short:             "List the schedules",
		Long:              "List the schedules, with their next times and last turns. An engine must be running.",
		Example:           "  dormouse schedule ls watcher",
		Annotations:       about{takesStore, "a list of schedules, each with its `last_turn`, and perhaps `paused`"}.annotations(),
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: c.completeSession,
		RunE: func(cmd *cobra.Command, args []string) error {
			schedules, err := c.app.Schedules(cmd.Context(), strings.Join(args, ""))
			switch {
			case err != nil:
				return err
			case c.settings.JSON:
				return render.JSON(c.stdout, schedules)
			case len(schedules) == 0:
				render.Note(c.stderr, "no schedules: add one with `dormouse schedule add`")
			default:
				render.Schedules(c.stdout, schedules, time.Now())
			}
			return nil
		},
	}
}

func scheduleRmCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:               "rm ID|SESSION",
		Short:             "Remove a schedule, or all of a session's",
		Example:           "  dormouse schedule rm watcher",
		Annotations:       about{startsEngine, "`ids`, `removed`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeSession,
		RunE: onSession(func(ctx context.Context, name string, _ []string) error {
			ids, err := c.app.Unschedule(ctx, name)
			if err != nil {
				return err
			}
			return c.report(render.Clean("removed schedule "+strings.Join(ids, ", ")), map[string]any{"ids": ids, "removed": true})
		}),
	}
}
