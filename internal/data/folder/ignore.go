package folder

import (
	"bytes"
	"path"
	"strings"

	"github.com/git-pkgs/gitignore"

	"github.com/dormouse/dormouse/internal/kernel/workspace"
)

// An ignorer says what git would ignore in a tree, which may have repositories inside it.
type ignorer struct {
	// read returns the content of a file of the tree, or nil.
	read func(name string) []byte
	// scopes has each folder whose .gitignore has been read.
	scopes map[string]*scope
}

// begin has the files under the scope's root judged by it alone.
func (i ignorer) begin(s *scope) {
	i.scopes[s.root] = s
	s.add(s.inRepository(s.root), i.read(path.Join(s.root, ".gitignore")))
}

func (i ignorer) ignores(name string, isDir bool) bool {
	s := i.scopeOf(path.Dir(name))
	return s.ignores(s.inRepository(name), isDir)
}

func (i ignorer) scopeOf(dir string) *scope {
	s, known := i.scopes[dir]
	if !known {
		s = i.scopeOf(path.Dir(dir))
		i.scopes[dir] = s
		s.add(s.inRepository(dir), i.read(path.Join(dir, ".gitignore")))
	}
	return s
}

// A scope is the rules of one repository. Its methods take paths in that repository.
type scope struct {
	// The tree's folder root is the repository's folder prefix.
	root, prefix string
	rules        *gitignore.Matcher
	ignoreCase   bool
	// tracked has the paths in the index, and the folders that they are in. No rule applies to those.
	tracked map[string]bool
}

func newScope(root string, origin workspace.Origin, tracked map[string]bool) *scope {
	s := &scope{root: root, prefix: origin.Prefix, rules: gitignore.New(""), ignoreCase: origin.IgnoreCase, tracked: tracked}
	for _, file := range origin.Ignore {
		s.add(file.Dir, file.Rules)
	}
	return s
}

// inRepository takes a path in the tree. The repository's root is "".
func (s *scope) inRepository(name string) string {
	if name == s.root {
		return strings.TrimSuffix(s.prefix, "/")
	}
	return s.prefix + strings.TrimPrefix(name, s.root+"/")
}

func (s *scope) add(dir string, rules []byte) {
	if s.ignoreCase {
		dir, rules = strings.ToLower(dir), bytes.ToLower(rules)
	}
	if len(rules) > 0 {
		s.rules.AddPatterns(rules, dir)
	}
}

func (s *scope) ignores(name string, isDir bool) bool {
	if s.tracked[name] {
		return false
	}
	if s.ignoreCase {
		name = strings.ToLower(name)
	}
	return s.rules.MatchPath(name, isDir)
}
