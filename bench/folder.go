package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/data/files"
	"github.com/dormouse/dormouse/internal/data/folder"
	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/starter"
)

var folderFiles = flag.Int("files", 50_000, "how many files the folder measurement's repository has")

// folderSteps is how many steps the long turn takes.
const folderSteps = 50

// measureFolder times a session on a large repository, once, from the copy to the apply. Each cell changes one file.
func measureFolder(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "dormouse-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	dir, err = folder.Resolve(dir, nil)
	if err == nil {
		err = makeRepository(ctx, dir)
	}
	if err != nil {
		return err
	}
	model := modeltest.Instant(func(int) modeltest.Reply {
		return modeltest.Code("import time\nwith open('0/0/0.py', 'a') as file: print(time.time(), file=file)")
	})
	return withRig(ctx, model, func(r *rig) error { return r.timeFolder(ctx, dir) })
}

func (r *rig) timeFolder(ctx context.Context, dir string) error {
	const session, fork = "folder", "fork"
	folders := folder.Folders{Reader: files.Reader{Store: r.Store, DataDir: r.DataDir}}
	var list string
	turn := func(session string, steps int) func() error {
		return func() error {
			in := api.TurnInput{Prompt: "Edit.", FilesBlob: list, MaxSteps: steps}
			list = ""
			return r.turn(ctx, session, in, api.StatusExhausted)
		}
	}
	for _, part := range []struct {
		what string
		run  func() error
	}{
		{fmt.Sprintf("the copy of %d files and their .git", *folderFiles), func() error {
			copied, _, err := folders.Copy(ctx, session, dir, textfile.UTF8)
			if err == nil {
				list, err = blobfile.PutLocal(ctx, r.Store, session, copied)
			}
			return err
		}},
		{"the first turn, of one step", turn(session, 1)},
		{"a later turn, of one step", turn(session, 1)},
		{fmt.Sprintf("a turn of %d steps", folderSteps), turn(session, folderSteps)},
		{"a fork", func() error {
			_, err := r.Agents.Fork(ctx, session, fork, starter.ForkOptions{})
			return err
		}},
		{"its first turn, with the restore", turn(fork, 1)},
		{"diff", func() error {
			changes, err := folders.Changes(ctx, fork)
			if err == nil {
				_, err = changes.Patch(ctx, io.Discard, false)
			}
			return err
		}},
		{"apply", func() error {
			applied, err := folders.Apply(ctx, fork)
			if err == nil && len(applied.List) != 1 {
				return fmt.Errorf("it changed %d files, not one", len(applied.List))
			}
			return err
		}},
	} {
		began := time.Now()
		if err := part.run(); err != nil {
			return fmt.Errorf("%s: %w", part.what, err)
		}
		harness.Samples{time.Since(began).Seconds()}.Report(part.what, "s", 0)
	}
	return nil
}

// makeRepository commits files of about 2 kB, fifty to a folder.
func makeRepository(ctx context.Context, dir string) error {
	for i := range *folderFiles {
		name := filepath.Join(dir, fmt.Sprintf("%d/%d/%d.py", i/2500, i/50, i))
		content := strings.Repeat(fmt.Sprintf("value_%05d = %05[1]d\n", i), 100)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o750), os.WriteFile(name, []byte(content), 0o600)); err != nil {
			return err
		}
	}
	// With the threshold, git add writes one pack, as a clone has.
	const script = "git init -q && git -c core.bigFileThreshold=1 add . && git -c user.name=u -c user.email=u@example.com -c gc.auto=0 commit -qm all"
	git := exec.CommandContext(ctx, "sh", "-c", script)
	git.Dir, git.Stderr = dir, os.Stderr
	return git.Run()
}
