package kernel

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/kernel/packages"
)

// Installer returns what installs packages for this workbench's kernels. It tells progress of what takes time.
func (w *Workbench) Installer(ctx context.Context, progress func(string)) (packages.Installer, error) {
	p, err := w.findPython(ctx)
	if err != nil {
		return packages.Installer{}, err
	}
	version := fmt.Sprintf("%d.%d %s/%s", p.Version[0], p.Version[1], runtime.GOOS, runtime.GOARCH)
	return packages.Installer{
		Dir: w.layout.join("kernels"), Sandbox: w.openBuildSandbox, Progress: progress,
		Python: packages.Python{Path: p.Path, Version: version, Sites: p.Sites, Env: p.environment()},
	}, nil
}

// CollectPackages deletes the environments that no kernel has, and that were last used before a time.
func (w *Workbench) CollectPackages(before time.Time) error {
	kernels, err := w.bound()
	if err != nil {
		return err
	}
	var inUse []packages.Environment
	for _, k := range kernels {
		inUse = append(inUse, k.environments()...)
	}
	return packages.Collect(w.layout.join("kernels"), before, inUse)
}

// environments lists those that the kernel has been given, the latest last. A module stays in the one that it came from.
func (k *Kernel) environments() (given []packages.Environment) {
	if data, err := os.ReadFile(k.folder.join("environments")); err == nil {
		_ = json.Unmarshal(data, &given) // We wrote it.
	}
	return given
}

// Environment returns the one that the kernel's cells import from.
func (k *Kernel) Environment() packages.Environment {
	if given := k.environments(); len(given) > 0 {
		return given[len(given)-1]
	}
	return ""
}

// Use has the kernel import from an environment, from its next cell or restore on. What it has imported stays as it is.
func (k *Kernel) Use(environment packages.Environment) error {
	if k.Environment() == environment {
		return nil
	}
	data, _ := json.Marshal(append(k.environments(), environment)) // Strings always encode.
	return k.folder.replace("environments", data)
}

// cellPackages is what the request for a cell or a restore says of packages. python/packages.py reads it.
type cellPackages struct {
	Environment packages.Environment `json:"environment,omitempty"`
	Advice      string               `json:"advice,omitempty"`
}

// replace writes a file whole or not at all.
func (f folder) replace(name string, data []byte) error {
	part := f.join(name + ".part")
	if err := os.WriteFile(part, data, 0o600); err != nil {
		return err
	}
	return os.Rename(part, f.join(name))
}

// A buildSandbox is a kernel that belongs to no session, in which a package is built.
type buildSandbox struct {
	bench     *Workbench
	kernel    *Kernel
	workspace string
}

// openBuildSandbox confines a build as a cell is by default, whatever else this workbench allows: every profile may get
// its wheel. The kernel is beside the cap, as the cell that waits for it may hold the last place.
func (w *Workbench) openBuildSandbox(ctx context.Context, workspace string) (packages.Sandbox, error) {
	s := w.config.Sandbox
	bench, err := New(Config{
		Dir: string(w.layout), Python: w.config.Python, MaxKernels: math.MaxInt32, MinFreeMemory: 1, Logger: w.config.Logger,
		Sandbox: Sandbox{Off: s.Off, Hide: s.Hide, MaxMemory: s.MaxMemory, MaxFileSize: s.MaxFileSize, MaxDisk: s.MaxDisk, MaxProcesses: s.MaxProcesses},
	})
	if err != nil {
		return nil, err
	}
	b := &buildSandbox{bench: bench, workspace: workspace}
	err = bench.Remove(ctx, workspace)
	if err == nil {
		b.kernel, err = bench.Start(ctx, workspace)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *buildSandbox) Dir() string { return b.bench.layout.binding(b.workspace).Workspace }

func (b *buildSandbox) Run(ctx context.Context, args ...string) error {
	list, _ := json.Marshal(args) // Strings always encode, and Python reads them as JSON does.
	cell := Cell{ID: rand.Text(), Code: fmt.Sprintf("import subprocess\nassert subprocess.call(%s) == 0", list), Budget: packages.Timeout}
	outcome, err := b.kernel.Run(ctx, cell, func(context.Context, Call) (json.RawMessage, error) {
		return nil, &CallError{"a build can make no calls"}
	})
	if err != nil || outcome.Status == Completed {
		return cmp.Or(err, b.kernel.Ack(ctx, cell.ID))
	}
	if outcome.Status != Raised {
		return fmt.Errorf("it did not end: %s", cmp.Or(outcome.Why, string(outcome.Status)))
	}
	const lastLines = 8
	lines := slices.Collect(strings.Lines(strings.TrimSpace(outcome.Output)))
	return &packages.UnavailableError{Message: fmt.Sprintf("a build has no network, and this one ended with:\n%.2000s", strings.Join(lines[max(0, len(lines)-lastLines):], ""))}
}

func (b *buildSandbox) Open(name string) (*os.File, error) {
	root, err := os.OpenRoot(b.Dir())
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return openPlain(root, name)
}

func (b *buildSandbox) Close() error {
	return errors.Join(b.bench.Remove(context.Background(), b.workspace), b.bench.Close())
}
