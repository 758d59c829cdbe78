package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dormouse/dormouse/internal/app/config"
)

// takes is a set of groups of settings. Every command accepts every setting, so that one line of flags
// can serve a whole script, but its help shows only the groups that have an effect on it.
type takes int

const (
	takesStore takes = 1 << iota
	takesModel
	takesEncoding
	takesPython
	takesStoreAlone // The command never reaches Temporal.
	runsWorker
	runsEngine
	opensConsole
	namesEngine // The help only points to the flags of the engine and the worker.

	// startsEngine is for a command that starts an engine in the background if none runs.
	startsEngine = takesStore | namesEngine
)

// about is what the help and the reference page say of a command, beside cobra's own fields.
type about struct {
	takes takes
	// json names, in Markdown, the keys of the document that --json prints.
	json string
}

// The keys of our annotations on commands and flags.
const takesKey, jsonKey, headingKey = "takes", "json", "heading"

func (a about) annotations() map[string]string {
	return map[string]string{takesKey: strconv.Itoa(int(a.takes)), jsonKey: a.json}
}

// by reports whether a command takes any of the groups.
func (t takes) by(cmd *cobra.Command) bool {
	all, _ := strconv.Atoi(cmd.Annotations[takesKey]) // A command with no annotation takes nothing.
	return takes(all)&t != 0
}

// doesWork reports whether a command does more than list its subcommands.
func doesWork(cmd *cobra.Command) bool { return !cmd.HasSubCommands() || len(cmd.Annotations) > 0 }

// addFlagGroup gives a command flags that several commands share. The help lists them under their own heading.
func addFlagGroup(cmd *cobra.Command, heading string, flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.VisitAll(func(flag *pflag.Flag) {
		_ = flags.SetAnnotation(flag.Name, headingKey, []string{heading}) // It fails only for a flag that is missing.
		cmd.Flags().AddFlag(flag)
	})
}

const (
	ownHeading      = "Flags"
	settingsHeading = "Settings"
)

// groupTakenBy says which commands a group of settings has an effect on. The general ones are for all.
var groupTakenBy = map[config.Group]takes{
	config.GroupConnection: takesStore,
	config.GroupModel:      takesModel,
	config.GroupEncoding:   takesEncoding,
	config.GroupEngine:     runsEngine,
	config.GroupWorker:     runsWorker,
	config.GroupSandbox:    runsWorker,
}

// alsoTakenBy names the settings that have an effect on a command that the rest of their group has none on.
var alsoTakenBy = map[string]takes{
	"python":       takesPython,
	"store":        takesStoreAlone,
	"console-port": runsWorker | opensConsole,
	"allow-users":  runsWorker | opensConsole, // It guards a worker's metrics too.
}

// settingHeading returns the heading that a setting has in a command's help, or "" if it is not shown.
func settingHeading(cmd *cobra.Command, flag *pflag.Flag) string {
	group := config.GroupOf(flag)
	switch taker := groupTakenBy[group]; {
	case group == config.GroupGeneral, !taker.by(cmd) && alsoTakenBy[flag.Name].by(cmd):
		return settingsHeading
	case !taker.by(cmd):
		return ""
	case taker == runsEngine || taker == runsWorker:
		return string(group) + " settings"
	}
	return settingsHeading
}

// A flagSection is one list of flags in a command's help.
type flagSection struct {
	heading string
	flags   *pflag.FlagSet
}

// flagSections groups the flags that a command's help shows: its own, then those that it shares, then its settings.
func flagSections(cmd *cobra.Command) []flagSection {
	sections := []flagSection{{ownHeading, new(pflag.FlagSet)}}
	add := func(heading string, flag *pflag.Flag) {
		if heading == "" || flag.Hidden || flag.Name == "help" {
			return
		}
		for _, section := range sections {
			if section.heading == heading {
				section.flags.AddFlag(flag)
				return
			}
		}
		sections = append(sections, flagSection{heading, new(pflag.FlagSet)})
		sections[len(sections)-1].flags.AddFlag(flag)
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if config.GroupOf(flag) == "" {
			add(cmp.Or(strings.Join(flag.Annotations[headingKey], ""), ownHeading), flag)
		}
	})
	cmd.Root().PersistentFlags().VisitAll(func(flag *pflag.Flag) { add(settingHeading(cmd, flag), flag) })
	return sections
}

// helpWidth is where the help wraps what it says of a flag.
const helpWidth = 110

// printUsage writes the part of a command's help that follows its description.
func printUsage(cmd *cobra.Command) error {
	w := cmd.OutOrStderr()
	fmt.Fprintln(w, "Usage:")
	if doesWork(cmd) {
		fmt.Fprintf(w, "  %s\n", cmd.UseLine())
	}
	if cmd.HasSubCommands() {
		fmt.Fprintf(w, "  %s COMMAND\n", cmd.CommandPath())
	}
	if cmd.HasExample() {
		fmt.Fprintf(w, "\nExamples:\n%s\n", cmd.Example)
	}
	groups := cmd.Groups()
	if len(groups) == 0 && cmd.HasSubCommands() {
		groups = []*cobra.Group{{Title: "Commands"}}
	}
	for _, group := range groups {
		fmt.Fprintf(w, "\n%s:\n", group.Title)
		for _, sub := range cmd.Commands() {
			if sub.GroupID == group.ID && !sub.Hidden {
				fmt.Fprintf(w, "  %-11s %s\n", sub.Name(), sub.Short)
			}
		}
	}
	for _, section := range flagSections(cmd) {
		if section.flags.HasFlags() {
			fmt.Fprintf(w, "\n%s:\n%s", section.heading, section.flags.FlagUsagesWrapped(helpWidth))
		}
	}
	if namesEngine.by(cmd) {
		fmt.Fprint(w, "\nIf no engine runs, this command may start one. It then takes the settings that\n`dormouse serve --help` lists too, such as --python, --sandbox and --port.\n")
	}
	if cmd.HasSubCommands() {
		fmt.Fprintf(w, "\nSee `%s COMMAND --help` for a command's flags.\n", cmd.CommandPath())
	}
	return nil
}
