package folder

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/dormouse/dormouse/internal/job/blobfile"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/store"
)

// maxNamed is how many files a [store.Folder] names as left out, or as having instructions.
const maxNamed = 20

// Copy stores the folder at a path from [Resolve] for a session's first message. If the session has that
// folder already, it returns nil. The notes are for the user. The encoding is that of AGENTS.md.
func (f Folders) Copy(ctx context.Context, session, dir string, encoding textfile.Encoding) (_ *store.Folder, notes []string, _ error) {
	switch has, begun, err := f.FolderOf(ctx, session); {
	case err != nil:
		return nil, nil, err
	case begun:
		return nil, nil, limits.Invalidf("%s has a workspace already, and only a new one can begin as a copy: start another session, or add files with --file", phrase.Quote(session))
	case has != nil && has.Path != dir:
		return nil, nil, limits.Invalidf("%s works on a copy of %s: drop --dir, or start another session", phrase.Quote(session), phrase.Quote(has.Path))
	case has != nil:
		return nil, []string{"the session goes on with the copy that it has, which lacks what you have changed since: a new session gets a new copy"}, nil
	}
	s := scan{dir: dir, hidden: slices.Clone(f.Hidden)}
	if err := s.run(ctx); err != nil {
		return nil, nil, err
	}
	folder := s.describe()
	if err := s.readInstructions(folder, encoding); err != nil {
		return nil, nil, err
	}
	var err error
	folder.Origin, err = s.put(ctx, f.blobs(session))
	for _, line := range folder.LeftOut {
		s.notes = append(s.notes, "left out "+line)
	}
	return folder, s.notes, err
}

// A scan finds what belongs in the copy of a folder.
type scan struct {
	dir     string
	hidden  []string
	ignorer ignorer

	origin  workspace.Origin
	found   []source
	bytes   int64
	leftOut []string
	notes   []string
}

// A source is a file of the copy. Its content is that of the file at from, or if that is empty, content.
type source struct {
	store.File
	from    string
	content []byte
}

func (s *scan) run(ctx context.Context) error {
	s.ignorer = ignorer{scopes: map[string]*scope{}, read: func(name string) []byte { return readRegular(s.dir + "/" + name) }}
	if !isGitDir(gitDirOf(s.dir)) {
		if err := s.enterPlainFolder(ctx); err != nil {
			return err
		}
	}
	return s.list(ctx, ".")
}

// enterPlainFolder finds the ignore rules of a folder that is not the root of a repository.
func (s *scan) enterPlainFolder(ctx context.Context) error {
	top := path.Dir(s.dir)
	for top != "/" && !isGitDir(gitDirOf(top)) {
		top = path.Dir(top)
	}
	if top != "/" {
		repo, err := openRepository(ctx, top)
		if err != nil {
			return err
		}
		inner := s.dir[len(top)+1:]
		origin := repo.origin()
		origin.Prefix = inner + "/"
		above := ""
		for part := range strings.SplitSeq(inner, "/") {
			origin.Ignore = append(origin.Ignore, workspace.IgnoreFile{Dir: above, Rules: readRegular(path.Join(top, above, ".gitignore"))})
			above = path.Join(above, part)
		}
		// A folder that the repository ignores, as one for dotfiles does most of a home, is no part of it.
		if scope := newScope(".", origin, repo.tracked); !scope.ignores(inner, true) {
			s.origin = origin
			s.ignorer.begin(scope)
			s.notes = append(s.notes, fmt.Sprintf("the copy has no .git, as that holds more than this folder: for git in cells, give --dir %s", phrase.Quote(top)))
			return nil
		}
	}
	config, err := readConfig(ctx, os.DevNull)
	s.origin.Ignore = []workspace.IgnoreFile{{Rules: config.globalIgnore(s.dir)}}
	s.ignorer.begin(newScope(".", s.origin, nil))
	return err
}

// enterRepository adds the .git of a folder that has one, and has the folder's files judged by its rules.
func (s *scan) enterRepository(ctx context.Context, dir string) error {
	repo, err := openRepository(ctx, path.Join(s.dir, dir))
	if err != nil {
		return err
	}
	if dir == "." {
		s.origin = repo.origin()
	}
	s.ignorer.begin(newScope(dir, repo.origin(), repo.tracked))
	s.hidden = append(s.hidden, repo.own, repo.common) // They may lie in the folder, under other names.
	return repo.copyTo(s, path.Join(dir, ".git"))
}

func (s *scan) list(ctx context.Context, dir string) error {
	entries, err := os.ReadDir(path.Join(s.dir, dir))
	if err != nil && dir == "." {
		return blobfile.Unreadable(s.dir, err)
	} else if err != nil {
		s.leaveOut(dir, err)
		return nil
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".git" }) {
		if !isGitDir(gitDirOf(path.Join(s.dir, dir))) {
			s.leaveOut(path.Join(dir, ".git"), errors.New("it is not a repository"))
		} else if err := s.enterRepository(ctx, dir); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if entry.Name() == ".git" || strings.HasPrefix(entry.Name(), workspace.PartPrefix) || s.ignorer.ignores(name, entry.IsDir()) {
			continue
		}
		from := s.dir + "/" + name
		if withinAny(from, s.hidden) {
			s.leaveOut(name, errors.New("it is hidden from cells"))
			continue
		}
		taken, err := s.take(name, from)
		if err == nil && taken && entry.IsDir() {
			err = s.list(ctx, name)
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// take adds the file, folder or link at from to the copy, or notes why it cannot be.
func (s *scan) take(name, from string) (taken bool, _ error) {
	info, err := os.Lstat(from)
	var file store.File
	if err == nil {
		file, err = blobfile.Describe(from, name, info)
	}
	if err == nil {
		err = workspace.Check(file)
	}
	if err != nil {
		s.leaveOut(name, err)
		return false, nil
	}
	return true, s.add(source{File: file, from: from})
}

func (s *scan) add(file source) error {
	const advice = "have git ignore what the agent does not need, or name a smaller folder"
	s.found = append(s.found, file)
	s.bytes += file.Size
	switch {
	case len(s.found) > workspace.MaxFolderFiles:
		return limits.Invalidf("%q is past the limit of %d files: %s", file.Path, workspace.MaxFolderFiles, advice)
	case s.bytes > workspace.MaxFolderBytes:
		return limits.Invalidf("%q is past the limit of %d GiB in all: %s", file.Path, workspace.MaxFolderBytes>>30, advice)
	}
	return nil
}

func (s *scan) leaveOut(name string, why error) {
	if !errors.Is(why, fs.ErrNotExist) {
		s.leftOut = append(s.leftOut, fmt.Sprintf("%.200q (%v)", name, cause(why)))
	}
}

func (s *scan) describe() *store.Folder {
	folder := &store.Folder{Path: s.dir, LeftOut: firstNamed(s.leftOut)}
	for _, file := range s.found {
		folder.Git = folder.Git || file.Path == ".git"
		if !file.Mode.IsDir() && !workspace.InGit(file.Path) {
			folder.Files++
		}
	}
	return folder
}

func firstNamed(names []string) []string {
	if len(names) <= maxNamed {
		return names
	}
	return append(names[:maxNamed:maxNamed], fmt.Sprintf("and %d more", len(names)-maxNamed))
}

// put stores what was found, and returns the hash of its [workspace.Origin].
func (s *scan) put(ctx context.Context, blobs blobfile.Session) (_ string, err error) {
	builder := workspace.Builder{Blobs: blobs}
	for _, file := range s.found {
		if err := file.put(ctx, &builder, blobs); errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("%s changed while it was copied: try again", phrase.Quote(file.from))
		} else if err != nil {
			return "", err
		}
	}
	s.origin.Workspace, err = builder.Finish(ctx, store.Workspace{})
	if err != nil {
		return "", err
	}
	data, err := json.Marshal(s.origin)
	if err != nil {
		return "", err
	}
	return blobs.Put(ctx, data)
}

func (s source) put(ctx context.Context, builder *workspace.Builder, blobs blobfile.Session) error {
	if s.Size == 0 {
		builder.Add(s.File)
		return ctx.Err()
	}
	var content io.Reader = bytes.NewReader(s.content)
	if s.from != "" {
		file, err := openRegular(s.from)
		if err != nil {
			return err
		}
		defer file.Close()
		content = file
	}
	if !workspace.Packs(s.File) {
		file, err := blobfile.Put(ctx, blobs.Store, blobs.Name, s.File, content)
		builder.Add(file)
		return err
	}
	data := make([]byte, s.Size)
	if _, err := io.ReadFull(content, data); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return err
	}
	return builder.Pack(ctx, s.File, data)
}

// openRegular follows no link, and does not wait on a pipe.
func openRegular(name string) (*os.File, error) {
	return os.OpenFile(name, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
}

// maxGitFileBytes is the most that is read of one of git's own files, such as an index or a .gitignore.
const maxGitFileBytes = 256 << 20

// readRegular returns a file of git's, or as git does, nothing if it is a link or cannot be read.
func readRegular(name string) []byte {
	file, err := openRegular(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, maxGitFileBytes))
	return data
}
