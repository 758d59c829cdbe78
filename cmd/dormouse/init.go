package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/phrase"
)

func initCommand(c *cli) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a short, commented config file",
		Long: `Write a config file to start from, with examples of a profile, a service and a webhook. It goes to
FILE, or to --config, or else where every command looks for one. With --model, it sets that model.`,
		Example:     "  dormouse init --model ollama/qwen3",
		Annotations: about{takes: takesModel, json: "`config`"}.annotations(),
		Args:        cobra.MaximumNArgs(1),
		// The config file is not read, as it may be missing or broken.
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return c.settings.LoadVariables(cmd.Flags()) },
		RunE: func(_ *cobra.Command, args []string) error {
			c.parsed = true
			file := cmp.Or(c.settings.Config, config.DefaultFile())
			if len(args) > 0 {
				if c.settings.GivenAsFlag("config") {
					return app.Invalidf("FILE and --config both name the file: drop one of them")
				}
				file = args[0]
			}
			// A variable that was meant for another command must not cost anybody their file.
			file, err := c.app.WriteSampleConfig(file, force && c.settings.GivenAsFlag("force"))
			if err != nil {
				return err
			}
			return reportSample(c, file)
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace the file if it exists")
	return cmd
}

func reportSample(c *cli, file string) error {
	if err := c.report("wrote "+file, map[string]string{"config": file}); err != nil {
		return err
	}
	dormouse := "dormouse"
	if file != config.DefaultFile() {
		dormouse += " --config " + phrase.Quote(file)
	}
	if c.settings.Model == "" {
		render.Note(c.stderr, "first, set the model in it")
	}
	render.Note(c.stderr, "to check it: %s doctor", dormouse)
	render.Note(c.stderr, "to try it: %s chat", dormouse)
	return nil
}
