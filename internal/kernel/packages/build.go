package packages

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// A Sandbox runs code that is not trusted. That code writes only in its folder, and has no network and no keys.
type Sandbox interface {
	Dir() string
	// Run runs a program in that folder. If the program fails, the error is an [*UnavailableError] with its last words.
	Run(ctx context.Context, args ...string) error
	// Open opens a plain file in that folder, and follows no link out of it.
	Open(name string) (*os.File, error)
	// Close ends every process, and deletes the folder.
	Close() error
}

//go:embed build_hook.py
var buildHook string

// buildSystem is the table of that name in a pyproject.toml.
type buildSystem struct {
	Requires    []string `toml:"requires" json:"-"`
	Backend     string   `toml:"build-backend" json:"backend"`
	BackendPath []string `toml:"backend-path" json:"path,omitempty"`
}

// wheel returns a folder that holds the wheel of a source, and builds that if need be.
func (i *install) wheel(ctx context.Context, from source) (string, error) {
	key := i.key(from.digest)
	if slices.Contains(i.building, key) {
		return "", &UnavailableError{from.name + " is needed for its own build: ask for a version that has a wheel"}
	}
	dir := i.join(wheelsDir, key)
	lock, err := i.lock(ctx, key)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	i.Progress("building " + from.name + " in the sandbox")
	builder := i.Installer
	builder.Python.Sites = nil // A build has only what it asks for.
	err = builder.do(ctx, append(slices.Clip(i.building), key), func(ctx context.Context, i *install) error {
		draft := filepath.Join(i.scratch, "wheel")
		if err := i.build(ctx, key, from.dir, draft); err != nil {
			return err
		}
		return os.Rename(draft, dir)
	})
	if err != nil {
		return "", fmt.Errorf("%s has no wheel for this Python, and its build failed: %w", from.name, err)
	}
	return dir, nil
}

// build calls the hooks of a source tree's backend in a sandbox, and leaves its wheel in the new folder out.
func (i *install) build(ctx context.Context, key, tree, out string) error {
	system, err := readBuildSystem(tree)
	if err != nil {
		return err
	}
	sandbox, err := i.Sandbox(ctx, "build-"+key)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	if err := os.CopyFS(filepath.Join(sandbox.Dir(), "source"), os.DirFS(tree)); err != nil {
		return err
	}

	var more []string
	if err := i.callHook(ctx, sandbox, system, "get_requires_for_build_wheel", &more); err != nil {
		return err
	}
	system.Requires = append(system.Requires, more...)
	var name string
	if err := i.callHook(ctx, sandbox, system, "build_wheel", &name); err != nil {
		return err
	}
	return copyOut(sandbox, filepath.Join("dist", name), out)
}

// readBuildSystem gives a project that names no backend the one that pip would.
func readBuildSystem(tree string) (buildSystem, error) {
	var project struct {
		BuildSystem buildSystem `toml:"build-system"`
	}
	if _, err := toml.DecodeFile(filepath.Join(tree, "pyproject.toml"), &project); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return buildSystem{}, &UnavailableError{fmt.Sprintf("pyproject.toml: %.300v", err)}
	}
	system := project.BuildSystem
	if system.Backend == "" {
		system.Backend = "setuptools.build_meta:__legacy__"
		system.Requires = append(system.Requires, "setuptools>=40.8.0")
	}
	return system, nil
}

// maxResultBytes is the most that is read of what a hook returns.
const maxResultBytes = 1 << 20

// callHook installs what a backend requires, calls one of its hooks, and decodes what that returns.
func (i *install) callHook(ctx context.Context, sandbox Sandbox, system buildSystem, hook string, result any) error {
	python := i.Python.Path
	if len(system.Requires) > 0 {
		versions, err := i.resolve(ctx, trimmed(system.Requires), nil, nil)
		if err == nil && len(versions) > 0 {
			err = i.make(ctx, versions, nil)
			python = i.environment(versions).join("bin", "python")
		}
		if err != nil {
			return err
		}
	}
	backend, _ := json.Marshal(system) // Strings always encode.
	if err := sandbox.Run(ctx, python, "-c", buildHook, hook, string(backend)); err != nil {
		return err
	}
	file, err := sandbox.Open("result.json")
	if err == nil {
		defer file.Close()
		err = json.NewDecoder(io.LimitReader(file, maxResultBytes)).Decode(result)
	}
	if err != nil {
		return &UnavailableError{fmt.Sprintf("its %s gave no result: %v", hook, err)}
	}
	return nil
}

func trimmed(texts []string) (all []string) {
	for _, text := range texts {
		all = append(all, strings.Join(strings.Fields(text), " "))
	}
	return all
}

// copyOut copies a file of a sandbox into the new folder out.
func copyOut(sandbox Sandbox, path, out string) error {
	made, err := sandbox.Open(path)
	if err != nil {
		return &UnavailableError{fmt.Sprintf("it did not leave %.200q: %v", path, err)}
	}
	defer made.Close()
	if err := os.Mkdir(out, 0o700); err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(out, filepath.Base(path)))
	if err != nil {
		return err
	}
	_, err = io.Copy(file, made)
	return errors.Join(err, file.Sync(), file.Close())
}

// A source is a tree that uv has unpacked in its cache. It may unpack the same one again elsewhere.
type source struct {
	dir, digest string
	// name is for people.
	name string
}

func readSource(dir string) (source, error) {
	hash := sha256.New()
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && entry.Type().IsRegular() {
			data, err = os.ReadFile(filepath.Join(dir, path))
		}
		link, _ := os.Readlink(filepath.Join(dir, path)) // Most are no links.
		_, _ = fmt.Fprintf(hash, "%q %q %x\n", path, link, sha256.Sum256(data))
		return err
	})
	return source{dir, string(hash.Sum(nil)), describe(dir)}, err
}

var metadataField = regexp.MustCompile(`(?m)^(?:Name|Version): *([\w.+!-]{1,100})`)

// describe names a source tree for people, as it names itself.
func describe(tree string) string {
	metadata, _ := os.ReadFile(filepath.Join(tree, "PKG-INFO")) // Very old ones have none.
	if fields := metadataField.FindAllSubmatch(metadata, 2); len(fields) == 2 {
		return fmt.Sprintf("%s %s", fields[0][1], fields[1][1])
	}
	return "a package"
}
