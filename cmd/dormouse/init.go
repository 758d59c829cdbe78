package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/app/config"
	"github.com/dormouse/dormouse/internal/render"
)

func (a *cli) initCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a short, commented config file",
		Long: "Write a config file to start from, with examples of a profile, a service and a webhook. It goes to\n" +
			"FILE, or to --config, or else where every command looks for one. With --model, it sets that model.",
		Args: cobra.MaximumNArgs(1),
		// The config file is not read, as it may be missing or broken.
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return a.settings.LoadVariables(cmd.Flags()) },
		RunE: func(_ *cobra.Command, args []string) error {
			a.parsed = true
			file := cmp.Or(a.settings.Config, config.DefaultFile())
			if len(args) > 0 {
				if a.settings.GivenAsFlag("config") {
					return usagef("FILE and --config both name the file: drop one of them")
				}
				file = args[0]
			}
			// A variable that was meant for another command must not cost anybody their file.
			return a.writeSample(file, force && a.settings.GivenAsFlag("force"))
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace the file if it exists")
	return cmd
}

func (a *cli) writeSample(file string, force bool) error {
	file, err := filepath.Abs(file)
	if err != nil {
		return err
	}
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return usagef("%s is not a file: name one, such as config.yaml", file)
	}
	err = writePrivate(file, config.Sample(anchorScript(a.settings.Model)), force)
	if errors.Is(err, fs.ErrExist) {
		return usagef("%s exists: edit it, or replace it with --force", file)
	} else if err != nil {
		return fmt.Errorf("write the config file: %w: name another with `dormouse init FILE`", err)
	}
	if err := a.report("wrote "+file, map[string]string{"config": file}); err != nil {
		return err
	}
	dormouse := "dormouse"
	if file != config.DefaultFile() {
		dormouse += " --config " + render.Quote(file)
	}
	if a.settings.Model == "" {
		render.Note(a.stderr, "first, set the model in it")
	}
	render.Note(a.stderr, "to check it: %s doctor", dormouse)
	render.Note(a.stderr, "to try it: %s chat", dormouse)
	return nil
}

// writePrivate writes a file that only its owner can read, since keys may be added to it.
func writePrivate(path, text string, replace bool) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	mode := os.O_EXCL
	if replace {
		mode = os.O_TRUNC
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|mode, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Chmod(0o600), file.Close())
}
