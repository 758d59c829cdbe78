package main

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/chainfile"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

func (a *cli) templateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "template",
		Short: "Keep prompt templates, for chains to use by name",
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "add FILE...",
		Short: "Save the templates in YAML or JSON files",
		Long:  "Save the templates in YAML or JSON files. Each replaces any of its name. Runs that have begun keep the old one.",
		Args:  cobra.MinimumNArgs(1),
		RunE:  func(cmd *cobra.Command, args []string) error { return a.addTemplates(cmd.Context(), args) },
	}, &cobra.Command{
		Use:   "ls",
		Short: "List the templates",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.listTemplates(cmd.Context()) },
	}, a.aboutTemplate("show", "Print a template", a.showTemplate), a.aboutTemplate("rm", "Remove a template", a.removeTemplate))
	return cmd
}

// aboutTemplate makes a command whose one argument is a template's name.
func (a *cli) aboutTemplate(verb, short string, do func(context.Context, store.Library, string) error) *cobra.Command {
	return &cobra.Command{
		Use:               verb + " NAME",
		Short:             short,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFrom(cobra.ShellCompDirectiveNoFileComp, templateNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.look(cmd.Context())
			if err != nil {
				return err
			}
			defer c.Close()
			if err = do(cmd.Context(), c.Store, args[0]); errors.Is(err, store.ErrNotFound) {
				return usagef("there is no template %s: `dormouse template ls` lists them", render.Quote(args[0]))
			}
			return err
		},
	}
}

// addTemplates saves nothing unless every file is good.
func (a *cli) addTemplates(ctx context.Context, paths []string) error {
	if a.settings.GivenAsFlag("model") {
		return usagef("--model is for one run, and a template keeps its own: drop it, and give strategy and model in the file")
	}
	var templates []api.Template
	source := map[string]string{}
	for _, path := range paths {
		found, err := chainfile.ReadTemplates(path, a.settings.Encoding)
		if err != nil {
			return usageError{err}
		}
		for _, template := range found {
			if other, twice := source[template.Name]; twice {
				return usagef("%s and %s both have a template %s: keep one", other, path, render.Quote(template.Name))
			}
			source[template.Name] = path
			anchorTemplate(&template, filepath.Dir(path))
			templates = append(templates, template)
		}
	}
	c, err := a.keep(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	var names, lines []string
	for _, template := range templates {
		if err := c.Store.PutTemplate(ctx, template); err != nil {
			return err
		}
		names, lines = append(names, template.Name), append(lines, "saved template "+render.Quote(template.Name))
	}
	return a.report(strings.Join(lines, "\n"), map[string]any{"templates": names})
}

// keep is for a command that only writes to the store. It starts no engine.
func (a *cli) keep(ctx context.Context) (*connection, error) {
	return wrap(a.app.Open(ctx))
}

func (a *cli) listTemplates(ctx context.Context) error {
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	templates, err := c.Store.Templates(ctx)
	switch {
	case err != nil:
		return err
	case a.settings.JSON:
		return render.JSON(a.stdout, append([]api.Template{}, templates...))
	case len(templates) == 0:
		render.Note(a.stderr, "no templates yet: save one with `dormouse template add FILE`")
	default:
		render.Templates(a.stdout, templates)
	}
	return nil
}

func (a *cli) showTemplate(ctx context.Context, library store.Library, name string) error {
	template, err := library.Template(ctx, name)
	if err != nil {
		return err
	}
	if a.settings.JSON {
		return render.JSON(a.stdout, template)
	}
	render.Template(a.stdout, template)
	return nil
}

func (a *cli) removeTemplate(ctx context.Context, library store.Library, name string) error {
	if err := library.DeleteTemplate(ctx, name); err != nil {
		return err
	}
	return a.report("removed template "+render.Quote(name), map[string]any{"template": name, "removed": true})
}
