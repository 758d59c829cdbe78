package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/app"
	"github.com/dormouse/dormouse/internal/app/runs"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/store"
)

func templateCommand(c *cli) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "template",
		Short: "Keep prompt templates, for chains to use by name",
	}
	cmd.AddCommand(templateAddCommand(c), templateLsCommand(c), templateShowCommand(c), templateRmCommand(c))
	return cmd
}

func templateError(name string, err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return app.Invalidf("there is no template %s: `dormouse template ls` lists them", phrase.Quote(name))
	}
	return err
}

func templateAddCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "add FILE...",
		Short: "Save the templates in YAML or JSON files",
		Long: `Save the templates in YAML or JSON files, or none if a file is bad. Each replaces any of its name.
Runs that have begun keep the old one.`,
		Example:     "  dormouse template add templates.yaml",
		Annotations: about{takes: takesStore | takesEncoding, json: "`templates` (their names)"}.annotations(),
		Args:        cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if c.settings.GivenAsFlag("model") {
				return app.Invalidf("--model is for one run, and a template keeps its own: drop it, and give strategy and model in the file")
			}
			names, err := runs.AddTemplates(cmd.Context(), c.app, args...)
			if err != nil {
				return err
			}
			var lines []string
			for _, name := range names {
				lines = append(lines, "saved template "+phrase.Quote(name))
			}
			return c.report(strings.Join(lines, "\n"), map[string]any{"templates": names})
		},
	}
}

func templateLsCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:         "ls",
		Short:       "List the templates",
		Example:     "  dormouse template ls",
		Annotations: about{takes: takesStore, json: "a list of the templates"}.annotations(),
		Args:        cobra.NoArgs,
		RunE: withLook(c, func(ctx context.Context, conn *app.Conn, _ []string) error {
			switch templates, err := conn.Store.Templates(ctx); {
			case err != nil:
				return err
			case c.settings.JSON:
				return render.JSON(c.stdout, append([]api.Template{}, templates...))
			case len(templates) == 0:
				render.Note(c.stderr, "no templates yet: save one with `dormouse template add FILE`")
			default:
				render.Templates(c.stdout, templates)
			}
			return nil
		}),
	}
}

func templateShowCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:               "show NAME",
		Short:             "Print a template",
		Example:           "  dormouse template show summarize",
		Annotations:       about{takes: takesStore, json: "the template, as a file that `template add` takes"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeFrom(noFiles, templateNames),
		RunE: withLook(c, func(ctx context.Context, conn *app.Conn, args []string) error {
			template, err := conn.Store.Template(ctx, args[0])
			if err != nil {
				return templateError(args[0], err)
			}
			if c.settings.JSON {
				return render.JSON(c.stdout, template)
			}
			render.Template(c.stdout, template)
			return nil
		}),
	}
}

func templateRmCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:               "rm NAME",
		Short:             "Remove a template",
		Example:           "  dormouse template rm summarize",
		Annotations:       about{takes: takesStore, json: "`template`, `removed`"}.annotations(),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: c.completeFrom(noFiles, templateNames),
		RunE: withLook(c, func(ctx context.Context, conn *app.Conn, args []string) error {
			name := args[0]
			if err := conn.Store.DeleteTemplate(ctx, name); err != nil {
				return templateError(name, err)
			}
			return c.report("removed template "+phrase.Quote(name), map[string]any{"template": name, "removed": true})
		}),
	}
}
