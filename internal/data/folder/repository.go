package folder

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/store"
)

// A repository is what git keeps for one working tree of the user's, as gitrepository-layout(5) describes it.
type repository struct {
	// own has HEAD and the index, and common the rest. They differ for a linked working tree.
	own, common string
	config      gitConfig
	tracked     map[string]bool
	// exclude is the ignore rules that are in no .gitignore.
	exclude []byte
}

// gitDirOf returns where the .git in a folder leads, or "" if nowhere.
func gitDirOf(top string) string {
	dir, _ := filepath.EvalSymlinks(top + "/.git")
	if named, ok := strings.CutPrefix(string(readRegular(dir)), "gitdir:"); ok {
		dir, _ = filepath.EvalSymlinks(relativeTo(top, strings.TrimSpace(named)))
	}
	return dir
}

func commonDirOf(gitDir string) string {
	dir, _ := filepath.EvalSymlinks(relativeTo(gitDir, strings.TrimSpace(string(readRegular(gitDir+"/commondir")))))
	return dir
}

func isGitDir(dir string) bool {
	_, err := os.Lstat(dir + "/HEAD")
	return dir != "" && err == nil && isDir(commonDirOf(dir)+"/objects") && isDir(commonDirOf(dir)+"/refs")
}

func relativeTo(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return dir + "/" + name
}

func openRepository(ctx context.Context, top string) (r repository, err error) {
	r = repository{own: gitDirOf(top), tracked: map[string]bool{}}
	r.common = commonDirOf(r.own)
	r.config, err = readConfig(ctx, r.own)
	if err != nil {
		return r, err
	}
	r.exclude = slices.Concat(r.config.globalIgnore(top), []byte("\n"), readRegular(r.common+"/info/exclude"))
	entries, err := os.ReadDir(r.own)
	for _, entry := range entries {
		name := r.own + "/" + entry.Name()
		isIndex := entry.Name() == "index" || strings.HasPrefix(entry.Name(), "sharedindex.")
		if isIndex && !track(r.tracked, readRegular(name)) {
			return r, limits.Invalidf("%s is not an index that dormouse can read: see whether `git status` works there", phrase.Quote(name))
		}
	}
	return r, err
}

func (r repository) origin() workspace.Origin {
	return workspace.Origin{Ignore: []workspace.IgnoreFile{{Rules: r.exclude}}, IgnoreCase: r.config.isOn("core.ignorecase")}
}

// These name what a copy keeps of a repository. Hooks stay behind, with all else that may hold a credential or a path of
// this machine. A submodule's repository goes into the submodule's own folder.
var (
	ownParts    = regexp.MustCompile(`^([A-Z_]+|index|sharedindex\.\w+|(rebase-merge|rebase-apply|sequencer|refs|logs)(/.*)?|info/sparse-checkout|info)$`)
	commonParts = regexp.MustCompile(`^(packed-refs|shallow|logs|(refs|reftable|logs/refs|lfs/objects)(/.*)?|lfs|info|info/(attributes|grafts))$`)
	objectParts = regexp.MustCompile(`^([0-9a-f]{2}(/[0-9a-f]+)?|pack|pack/(pack|loose)-[0-9a-f]+\.(pack|idx|rev|mtimes|promisor))$`)
)

// copyTo adds the repository to a copy, as a folder that needs nothing outside itself.
func (r repository) copyTo(s *scan, to string) error {
	if r.own != r.common && isDir(r.own+"/reftable") {
		return limits.Invalidf("%s is a linked working tree with a reftable, which cannot be copied: name the main working tree, or a clone", phrase.Quote(path.Join(s.dir, to, "..")))
	}
	c := gitCopy{s, map[string]bool{}}
	return errors.Join(
		c.make(to, fs.ModeDir|0o755, nil),
		c.make(to+"/info", fs.ModeDir|0o755, nil),
		c.make(to+"/objects", fs.ModeDir|0o755, nil),
		c.make(to+"/config", 0o644, r.config.forCopy()),
		c.make(to+"/info/exclude", 0o644, r.exclude),
		c.copy(r.own, to, ownParts),
		c.copy(r.common, to, commonParts),
		c.copyObjects(r.common+"/objects", to+"/objects", 0),
	)
}

// A gitCopy merges folders of git's into one. The first file of each name stays.
type gitCopy struct {
	*scan
	has map[string]bool
}

func (c gitCopy) make(name string, mode fs.FileMode, content []byte) error {
	c.has[name] = true
	return c.add(source{File: store.File{Path: name, Mode: mode, Size: int64(len(content))}, content: content})
}

func (c gitCopy) copy(from, to string, parts *regexp.Regexp) error {
	return fs.WalkDir(os.DirFS(from), ".", func(part string, entry fs.DirEntry, err error) error {
		name, file := path.Join(to, part), path.Join(from, part)
		switch {
		case err != nil:
			c.leaveOut(name, err)
		case part == ".":
		case entry.IsDir() && !parts.MatchString(part):
			return fs.SkipDir
		case c.has[name] || !parts.MatchString(part) || strings.HasSuffix(part, ".lock"):
		case entry.Type().IsRegular() && (part == "FETCH_HEAD" || strings.HasPrefix(part, "logs/")): // They quote URLs.
			return c.make(name, 0o644, []byte(withoutCredentials(string(readRegular(file)))))
		default:
			c.has[name] = true
			_, err := c.take(name, file)
			return err
		}
		return nil
	})
}

// copyObjects takes in the objects that the repository borrows from others, as deep as git follows those.
func (c gitCopy) copyObjects(from, to string, depth int) error {
	const maxDepth = 5
	if err := c.copy(from, to, objectParts); err != nil || depth == maxDepth {
		return err
	}
	for line := range strings.Lines(string(readRegular(from + "/info/alternates"))) {
		other := strings.TrimSpace(line)
		if other == "" || other[0] == '#' {
			continue
		}
		other, err := filepath.EvalSymlinks(relativeTo(from, other))
		if err != nil {
			continue // Git too goes on without it.
		}
		if err := c.copyObjects(other, to, depth+1); err != nil {
			return err
		}
	}
	return nil
}
