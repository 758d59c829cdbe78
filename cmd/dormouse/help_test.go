package main

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the reference page")

func newRoot() *cobra.Command { return rootCommand(&cli{stdout: io.Discard, stderr: io.Discard}) }

// commandsUnder returns the commands that do work, at or under cmd. It leaves out cobra's own.
func commandsUnder(cmd *cobra.Command) (all []*cobra.Command) {
	if cmd.Name() == "completion" {
		return nil
	}
	if doesWork(cmd) {
		all = append(all, cmd)
	}
	for _, sub := range cmd.Commands() {
		all = append(all, commandsUnder(sub)...)
	}
	return all
}

// path is a command's name without "dormouse".
func path(cmd *cobra.Command) string { return strings.TrimPrefix(cmd.CommandPath(), "dormouse ") }

func help(t *testing.T, command string) string {
	t.Helper()
	var stdout strings.Builder
	c := &cli{stdout: &stdout, stderr: io.Discard}
	require.Zero(t, c.execute(t.Context(), append(strings.Fields(command), "--help")))
	return stdout.String()
}

func TestEveryCommandIsListedAndDescribed(t *testing.T) {
	root, front := newRoot(), help(t, "")
	for _, cmd := range root.Commands() {
		assert.Contains(t, front, "\n  "+cmd.Name()+" ", "a command is listed only if it is in a group")
	}
	for _, cmd := range commandsUnder(root) {
		assert.NotEmpty(t, cmd.Short, path(cmd))
		assert.Contains(t, cmd.Example, cmd.CommandPath(), "%s needs an example", path(cmd))
		assert.NotEmpty(t, cmd.Annotations[jsonKey], "%s must say what --json prints", path(cmd))
	}
}

func TestHelpShowsOnlyTheFlagsThatACommandTakes(t *testing.T) {
	for command, tt := range map[string]struct{ shown, hidden []string }{
		"":        {[]string{"config", "json"}, []string{"store", "sandbox"}},
		"ls":      {[]string{"status", "data-dir", "store", "address"}, []string{"sandbox", "model", "port", "for-demo"}},
		"run":     {[]string{"detach", "session", "budget-usd", "model-path", "model", "encoding"}, []string{"max-kernels", "ui-port"}},
		"serve":   {[]string{"listen", "port", "python", "sandbox"}, []string{"background"}},
		"worker":  {[]string{"metrics-listen", "allow-users", "sandbox"}, []string{"port", "idle-exit"}},
		"migrate": {[]string{"to", "store"}, []string{"address", "task-queue"}},
	} {
		text := help(t, command)
		listed := func(name string) bool { return regexp.MustCompile(`(?m)^ +(-\w, )?--` + name + ` `).MatchString(text) }
		for _, name := range tt.shown {
			assert.True(t, listed(name), "%q lacks --%s", command, name)
		}
		for _, name := range tt.hidden {
			assert.False(t, listed(name), "%q shows --%s", command, name)
		}
	}
	serve := help(t, "serve")
	newRoot().PersistentFlags().VisitAll(func(setting *pflag.Flag) {
		assert.Equal(t, !setting.Hidden, strings.Contains(serve, " --"+setting.Name+" "), "serve and --%s", setting.Name)
	})
}

func TestEveryCommandAcceptsSettingsThatItDoesNotShow(t *testing.T) {
	for _, listed := range commandsUnder(newRoot()) {
		cmd, flags, err := newRoot().Find(slices.Concat([]string{"--sandbox", "off"}, strings.Fields(path(listed)), []string{"--ui-port", "9"}))
		require.NoError(t, err)
		assert.Equal(t, path(listed), path(cmd))
		assert.NoError(t, cmd.ParseFlags(flags), path(listed))
	}
}

func TestReferencePageIsUpToDate(t *testing.T) {
	const file, marker = "../../docs/reference/commands.md", " -->\n"
	page, err := os.ReadFile(file)
	require.NoError(t, err)
	intro, _, found := strings.Cut(string(page), marker)
	require.True(t, found, "the page has lost the comment that its generated part follows")
	want := intro + marker + reference(newRoot())
	if *update {
		require.NoError(t, os.WriteFile(file, []byte(want), 0o644))
		return
	}
	assert.Equal(t, want, string(page), "run `go generate ./cmd/dormouse`")
}

// reference writes the commands by group, and then once each set of flags that they share.
func reference(root *cobra.Command) string {
	var page, shared strings.Builder
	var starters []string
	for _, group := range root.Groups() {
		fmt.Fprintf(&page, "\n## %s\n", group.Title)
		for _, top := range root.Commands() {
			if top.GroupID != group.ID {
				continue
			}
			if top.Name() == "completion" {
				fmt.Fprint(&page, "\n### completion SHELL\n\nPrint a script that completes commands, flags, names and ids in bash, zsh, fish or PowerShell.\n")
			}
			for _, cmd := range commandsUnder(top) {
				describe(&page, &shared, cmd)
				if namesEngine.by(cmd) {
					starters = append(starters, "`"+path(cmd)+"`")
				}
			}
		}
	}
	return "\n## The background engine\n\nThese commands start [an engine](engine.md) if they need one and none runs: " +
		strings.Join(starters, ", ") + ".\n" + page.String() + "\n## Shared flags\n" + shared.String()
}

func describe(page, shared *strings.Builder, cmd *cobra.Command) {
	usage := path(cmd) + strings.TrimPrefix(cmd.Use, cmd.Name())
	fmt.Fprintf(page, "\n### %s\n\n%s\n", usage, markdown(cmp.Or(cmd.Long, cmd.Short+".")))
	var links []string
	for _, section := range flagSections(cmd) {
		switch heading := strings.ToLower(section.heading); {
		case !section.flags.HasFlags() || strings.HasSuffix(heading, "settings"):
		case section.heading == ownHeading:
			page.WriteString(flagTable(section.flags))
		default:
			links = append(links, fmt.Sprintf("[%s](#%s)", strings.TrimSuffix(heading, " flags"), strings.ReplaceAll(heading, " ", "-")))
			if title := "\n### " + section.heading + "\n"; !strings.Contains(shared.String(), title) {
				shared.WriteString(title + flagTable(section.flags))
			}
		}
	}
	page.WriteString("\n")
	if len(links) > 0 {
		fmt.Fprintf(page, "Shared flags: %s.\n", strings.Join(links, ", "))
	}
	fmt.Fprintf(page, "JSON: %s.\n", cmd.Annotations[jsonKey])
}

func flagTable(flags *pflag.FlagSet) string {
	table := "\n| flag | meaning |\n| --- | --- |\n"
	flags.VisitAll(func(f *pflag.Flag) {
		name := "`--" + f.Name + "`"
		if f.Shorthand != "" {
			name += ", `-" + f.Shorthand + "`"
		}
		_, meaning := pflag.UnquoteUsage(f)
		if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) {
			meaning += " (default `" + f.DefValue + "`)"
		}
		table += fmt.Sprintf("| %s | %s |\n", name, strings.ReplaceAll(markdown(meaning), "|", `\|`))
	})
	return table
}

// verbatim matches what Markdown would alter, or a reader would type: an indented line or a span in
// backticks, which both stay as they are, a flag, or a quoted word or cron line.
var verbatim = regexp.MustCompile("(?m)^    .*|`[^`]*`|--[a-z][a-z0-9-]*|\"([^\"\\s]+|[^\"\n]*\\*[^\"\n]*)\"")

func markdown(text string) string {
	return verbatim.ReplaceAllStringFunc(text, func(match string) string {
		if match[0] == ' ' || match[0] == '`' {
			return match
		}
		return "`" + strings.Trim(match, `"`) + "`"
	})
}
