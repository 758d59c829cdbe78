package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/render"
)

func doctorCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine is ready to run agents",
		Long: `Check Python, the sandbox, the engine, the store, the providers, the model, the profiles, their skills
and local models, and say what to do about each fault. It starts no engine and spends no tokens. The
exit status is 1 if a check fails, and 0 if there are only warnings.`,
		Example: "  dormouse doctor --model ollama/qwen3",
		Annotations: about{
			takes: takesStore | takesModel | runsWorker | runsEngine,
			json:  "`ok`, and `checks`, each with `name`, `status` (`ok`, `warn` or `fail`), `detail` and `mend`",
		}.annotations(),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			checks := c.app.Doctor(cmd.Context())
			healthy := !slices.ContainsFunc(checks, func(check app.Check) bool { return check.Status == app.CheckFail })
			if !c.settings.JSON {
				render.Checks(c.stdout, checkRows(checks))
			} else if err := render.JSON(c.stdout, map[string]any{"ok": healthy, "checks": checks}); err != nil {
				return err
			}
			if !healthy {
				return errors.New("some checks failed")
			}
			return nil
		},
	}
}

func checkRows(checks []app.Check) (rows []render.Check) {
	for _, check := range checks {
		rows = append(rows, render.Check(check))
	}
	return rows
}
