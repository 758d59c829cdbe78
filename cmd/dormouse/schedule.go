package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"
	_ "time/tzdata" // Cron lines are read in zones that a slim image has no files for.

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/starter"
)

func (a *cli) scheduleCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "schedule", Short: "Wake an agent at set times"}
	cmd.AddCommand(a.scheduleAddCommand(), &cobra.Command{
		Use:               "ls [SESSION]",
		Short:             "List the schedules, with their next times and last turns",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeSession,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.listSchedules(cmd.Context(), strings.Join(args, ""))
		},
	}, &cobra.Command{
		Use:               "rm ID|SESSION",
		Short:             "Remove a schedule, or all of a session's",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeSession,
		RunE: func(cmd *cobra.Command, args []string) error {
			return blame(args[0], a.removeSchedules(cmd.Context(), args[0]))
		},
	})
	return cmd
}

func (a *cli) scheduleAddCommand() *cobra.Command {
	var s starter.Schedule
	cmd := &cobra.Command{
		Use:   "add SESSION (--every DURATION | --cron LINE) [TEXT]",
		Short: "Add a schedule that wakes a session",
		Long: "Send a session TEXT at each of the times, and start a turn if none is open. After downtime there is\n" +
			"one wake for all that were missed. --agent, --model and the budget serve the turns that the schedule starts.",
		Example: `  dormouse schedule add watcher --every 15m "Check the dashboards"
  dormouse schedule add digest --cron "30 9 * * mon-fri" --tz Europe/Berlin "Write the digest"`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.completeSession,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			s.Session = args[0]
			if s.Text, err = a.readText(strings.Join(args[1:], "")); err != nil {
				return err
			}
			return blame(s.Session, a.addSchedule(cmd.Context(), s))
		},
	}
	flags := cmd.Flags()
	flags.Var((*durationFlag)(&s.Every), "every", "the time between wakes, such as 15m or 1d, counted from now")
	flags.StringVar(&s.Cron, "cron", "", `minute, hour, day, month and weekday, such as "30 9 * * mon-fri"`)
	flags.StringVar(&s.Zone, "tz", "", "the zone of --cron, such as Europe/Berlin (default: this machine's)")
	flags.StringVar(&s.ID, "id", "", "the schedule's id; the same one again replaces it (default: made from the session, times and text)")
	a.bindSettings(cmd, &s.Turn)
	cmd.MarkFlagsOneRequired("every", "cron")
	cmd.MarkFlagsMutuallyExclusive("every", "cron")
	return cmd
}

func (a *cli) addSchedule(ctx context.Context, s starter.Schedule) error {
	if err := s.Check(); err != nil {
		return err
	}
	c, err := a.connectFor(ctx, s.Session, localFlags{}, &s.Turn)
	if err != nil {
		return err
	}
	defer c.Close()
	if s.Turn.Model == c.Engine.Model && !a.settings.GivenAsFlag("model") {
		s.Turn.Model = "" // A mere default is not to undo, at each firing, a later choice of model.
	}
	if s, err = c.starter().AddSchedule(ctx, s); err != nil {
		return err
	}
	return a.report(render.AddedSchedule(s, time.Now()), s)
}

func (a *cli) listSchedules(ctx context.Context, session string) error {
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	schedules := []starter.Schedule{}
	if c.Temporal != nil {
		schedules, err = c.starter().Schedules(ctx, session)
	} else if !a.neverServed() {
		err = errors.New("no engine is running, so there is none to ask, and no schedule fires: `dormouse serve` starts one")
	}
	switch {
	case err != nil:
		return err
	case a.settings.JSON:
		return render.JSON(a.stdout, schedules)
	case len(schedules) == 0:
		render.Note(a.stderr, "no schedules: add one with `dormouse schedule add`")
		return nil
	}
	render.Schedules(a.stdout, schedules, time.Now())
	return nil
}

// neverServed reports whether the embedded engine cannot have any schedule, so that none need be asked.
func (a *cli) neverServed() bool {
	_, err := os.Stat(a.settings.DataDir)
	return a.settings.Address == "" && errors.Is(err, fs.ErrNotExist)
}

// removeSchedules takes name for a schedule's id if there is one, and else for a session.
func (a *cli) removeSchedules(ctx context.Context, name string) error {
	unknown := usagef("%s is no schedule's id, and no session with a schedule: `dormouse schedule ls` lists them", render.Quote(name))
	if limits.CheckName(name) != nil || a.neverServed() {
		return unknown
	}
	c, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	ids := []string{name}
	if err = c.starter().RemoveSchedule(ctx, name); errors.Is(err, starter.ErrNoSchedule) {
		ids, err = c.unschedule(ctx, name)
	}
	switch {
	case err != nil:
		return err
	case len(ids) == 0:
		return unknown
	}
	return a.report(render.Clean("removed schedule "+strings.Join(ids, ", ")), map[string]any{"ids": ids, "removed": true})
}

// unschedule removes a session's schedules, and returns their ids.
func (c *connection) unschedule(ctx context.Context, session string) (ids []string, _ error) {
	schedules, err := c.starter().Schedules(ctx, session)
	if err != nil {
		return nil, err
	}
	for _, s := range schedules {
		ids = append(ids, s.ID)
	}
	return ids, c.starter().RemoveSchedules(ctx, session)
}
