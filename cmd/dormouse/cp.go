package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

func (a *cli) cpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cp SESSION:PATH DEST",
		Short: "Copy a file or folder out of a session's workspace",
		Long: "Copy a file or folder out of a session's workspace. A PATH of \".\" is all of it, and a DEST of \"-\"\n" +
			"is standard output. Links are not copied. If anything is left out, it is named and the exit status\n" +
			"is 1. To hand files in, see `dormouse run --file`.\n\n" +
			"PATH may also be the id of a message, for its files as they were sent, or the name under which\n" +
			"`dormouse show` lists a picture that the model saw.",
		Example: "  dormouse cp alice:report.md .\n  dormouse cp alice:. backup\n  dormouse cp alice:totals.csv - | head",
		Args:    cobra.ExactArgs(2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			names, directive := a.completeSession(cmd, args, typed)
			for i, name := range names {
				names[i] = strings.Replace(name, "\t", ":\t", 1)
			}
			return names, directive | cobra.ShellCompDirectiveNoSpace
		},
		RunE: func(cmd *cobra.Command, args []string) error { return a.cp(cmd.Context(), args[0], args[1]) },
	}
}

func (a *cli) cp(ctx context.Context, from, dest string) error {
	if dest == "" {
		return usagef("DEST is empty: name a file or a folder, or \"-\" for standard output")
	}
	if dest == "-" && a.settings.JSON {
		return usagef("--json and a DEST of \"-\" both need standard output: drop one")
	}
	c, err := a.look(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	row, name, err := c.splitSource(ctx, from)
	if err != nil {
		return err
	}
	source, found, err := a.findFiles(ctx, c, row, name)
	if errors.Is(err, fs.ErrNotExist) {
		return usagef("%s has no %s: `dormouse cp %s DIR` copies all that it has", render.Quote(row.Name), render.Quote(name), render.Quote(row.Name+":."))
	} else if err != nil {
		return fmt.Errorf("read %s: %w", render.Quote(from), err)
	}
	isFolder := name == "." || found.Files[0].Mode.IsDir()
	switch {
	case !isFolder && !found.Files[0].Mode.IsRegular():
		return usagef("%s is a link to %s, and links are not copied: name the file itself", render.Quote(name), render.Quote(found.Files[0].Link))
	case dest == "-" && isFolder:
		return usagef("%s is a folder, and standard output takes one file: name a file, or a folder as DEST", render.Quote(name))
	case dest == "-":
		return a.printFile(ctx, source, found.Files[0])
	}
	out, err := openDestination(name, isFolder, dest)
	if err != nil {
		return err
	}
	defer out.Close()
	done := copied{files: []string{}, leftOut: found.LeftOut}
	if err := out.copyAll(ctx, source, found.Files, &done); err != nil {
		return err
	}
	lacking := append([]string{}, slices.Concat(done.leftOut, done.links, done.failed)...) // In JSON, none is [].
	return errors.Join(a.report(done.line(dest), map[string]any{"session": row.Name, "files": done.files, "left_out": lacking}), a.checkWhole(done))
}

// splitSource reads SESSION:PATH. Both halves may hold colons, and the longest name of a session wins.
func (c *connection) splitSource(ctx context.Context, from string) (row store.Session, name string, err error) {
	if !strings.Contains(from, ":") {
		return row, "", usagef("%s is not SESSION:PATH: cp copies out of a session, and `dormouse run --file` hands files in", render.Quote(from))
	}
	session := from
	for err = store.ErrNotFound; errors.Is(err, store.ErrNotFound) && strings.Contains(session, ":"); {
		session = session[:strings.LastIndex(session, ":")]
		row, err = c.Store.Session(ctx, session)
	}
	if err != nil {
		return row, "", blame(session, err)
	}
	if name = path.Clean(from[len(session)+1:]); !fs.ValidPath(name) {
		return row, "", usagef("%s is not a path in the workspace: give one that is relative to it, such as report.md", render.Quote(name))
	}
	return row, name, nil
}

// findFiles prefers this host's workspace, which has even what a cell is writing now.
func (a *cli) findFiles(ctx context.Context, c *connection, row store.Session, name string) (fileSource, store.Workspace, error) {
	folder, here, err := a.workspaceOf(row)
	if err != nil {
		return nil, store.Workspace{}, err
	}
	stored := storedFiles{c.starter(), row.Name}
	var source fileSource = stored
	if here && !c.holdsFilesBack(ctx, row) {
		source = folder
	}
	found, err := source.List(ctx, name)
	if err != nil {
		if kept, err := (transcriptFiles{stored}).List(ctx, name); !errors.Is(err, fs.ErrNotExist) {
			return transcriptFiles{stored}, kept, err
		}
	}
	return source, found, err
}

// workspaceOf returns a session's workspace on this host. It is here if the session's last cell ran in it.
func (a *cli) workspaceOf(row store.Session) (_ workspace.Folder, here bool, _ error) {
	bench, err := kernel.New(kernel.Config{Dir: a.settings.DataDir})
	if err != nil {
		return "", false, err
	}
	defer bench.Close()
	dir, here := bench.Workspace(row.ID, row.Kernel)
	return workspace.Folder(dir), here, nil
}

// holdsFilesBack reports whether files were handed in since the session's last cell. Those are only
// in the store, until the next cell needs them.
func (c *connection) holdsFilesBack(ctx context.Context, row store.Session) bool {
	const page = 50
	for head := row.Head; head > 0; head -= page {
		events, _ := c.Store.Events(ctx, row.Name, max(0, head-page), int(min(head, page))) // In doubt, the workspace serves.
		for _, event := range slices.Backward(events) {
			switch body := event.Body.(type) {
			case store.UserMessage:
				if len(body.Files) > 0 {
					return true
				}
			case store.ToolResult:
				if body.Kernel != "" {
					return false
				}
			}
		}
	}
	return false
}

func (a *cli) printFile(ctx context.Context, source fileSource, file store.File) error {
	var err error
	if render.IsTerminal(a.stdout) {
		clean := render.NewCleaner(a.stdout)
		err = errors.Join(source.Read(ctx, file, clean), clean.Close())
	} else {
		err = source.Read(ctx, file, a.stdout)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w: try again", render.Quote(file.Path), err)
	}
	return nil
}

// openDestination decides, as cp(1) does, whether name goes into dest or becomes it.
func openDestination(name string, isFolder bool, dest string) (destination, error) {
	info, err := os.Stat(dest)
	switch {
	case err == nil && info.IsDir() || strings.HasSuffix(dest, "/"):
		return openFolder(dest, name, path.Base(name))
	case isFolder:
		return openFolder(dest, name, ".")
	}
	parent, base := filepath.Split(dest)
	return openFolder(parent+".", name, base)
}
