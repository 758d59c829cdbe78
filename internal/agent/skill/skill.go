// Package skill reads skills in the Agent Skills format (https://agentskills.io), and words them for the model. It
// runs nothing of theirs.
//
// It takes more than the specification allows, since published skills do. It refuses only what it would have to guess at.
package skill

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/dormouse/dormouse/internal/text/keyname"
	"github.com/dormouse/dormouse/internal/text/phrase"
	"github.com/dormouse/dormouse/internal/text/plainjson"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/internal/text/yamltext"
)

const (
	// MaxBytes is the most that a SKILL.md may hold.
	MaxBytes = 256 << 10
	// maxName and maxDescription are in characters. The specification's own are 64 and 1,024.
	maxName, maxDescription = 200, 4096
	// maxNamedFiles is how many of a skill's other files its instructions name.
	maxNamedFiles = 100
)

// A Skill is a folder with a SKILL.md.
type Skill struct {
	// Name and Description are one line each.
	Name, Description string
	// Unlisted means that the author wants it used only when a person asks for it by name.
	Unlisted bool
	// Folder has no link in its path.
	Folder string

	file string
	text string
}

// read loads a SKILL.md whose folder has no link in its path.
func read(file string) (Skill, error) {
	text, err := textfile.Read(file, MaxBytes)
	if errors.Is(err, textfile.ErrTooLong) {
		return Skill{}, fmt.Errorf("%w: move the detail to other files beside it", err)
	} else if err != nil {
		return Skill{}, err
	}
	s := Skill{Folder: filepath.Dir(file), file: file, text: string(text)}
	if err := s.parse(); err != nil {
		return Skill{}, fmt.Errorf("%s: %w", file, err)
	}
	return s, nil
}

// frontMatter matches the start of a SKILL.md. The YAML is its two groups, so that errors count lines as the file does.
var frontMatter = regexp.MustCompile(`\A(\s*)---[\pZ\t]*(\n(?s:.*?\n)??)(?:---+|\.\.\.)[\pZ\t]*(?:\n|\z)`)

// parse fills the skill in from its text.
func (s *Skill) parse() error {
	match := frontMatter.FindStringSubmatch(s.text)
	if match == nil {
		return errors.New("it does not start with front matter between two lines of ---: write those, with name: and description: between them")
	}
	front := strings.Repeat("\n", strings.Count(match[1], "\n")) + match[2]
	top, err := yamltext.Tree("", []byte(front))
	if err != nil {
		top, err = yamltext.Tree("", []byte(entry.ReplaceAllStringFunc(front, quoteIfInvalid)))
	}
	if err != nil {
		return err
	}
	if top.Kind != yaml.MappingNode {
		return errors.New("its front matter has no keys: write name: and description:, each on a line, with a space after the colon")
	}

	name, err := textOf(top, "name", maxName)
	if err != nil {
		return err
	}
	s.Name = cmp.Or(name, oneLine(filepath.Base(s.Folder)))
	s.Description, err = textOf(top, "description", maxDescription)
	if err != nil {
		return err
	}
	if s.Description == "" {
		return errors.New("it has no description: add description: to its front matter, to say what the skill does and when to use it")
	}
	s.Unlisted = slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(valueOf(top, "disable-model-invocation").Value))
	return nil
}

// entry matches a key at the top of the front matter, and its value with the indented lines that follow.
var entry = regexp.MustCompile(`(?m)^([\w-]+):(.*(?:\n+[ \t].*)*)`)

// quoteIfInvalid makes text of an entry's value that is not YAML, such as `Use when: asked`, as other programs take it.
// It leaves a quote or a bracket that is never closed, which is a mistake for any reader.
func quoteIfInvalid(lines string) string {
	key, value, _ := strings.Cut(lines, ":")
	value = strings.TrimSpace(value)
	if _, err := yamltext.Tree("", []byte(lines)); err == nil || value == "" {
		return lines
	}
	closer := map[byte]string{'"': `"`, '\'': "'", '[': "]", '{': "}"}[value[0]]
	if !strings.Contains(value[1:], closer) {
		return lines
	}
	return key + ": " + string(plainjson.AppendString(nil, oneLine(value))) + strings.Repeat("\n", strings.Count(lines, "\n"))
}

// valueOf returns a null if the mapping lacks the key.
func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if keyname.Fold(pair[0].Value) == keyname.Fold(key) {
			return pair[1]
		}
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
}

// hashWord starts what YAML takes for a comment, and the author of `Posts to #general` does not.
var hashWord = regexp.MustCompile(`^#[\pL\pN]`)

// textOf returns a key's value as one line, of at most so many characters.
func textOf(mapping *yaml.Node, key string, limit int) (string, error) {
	node := valueOf(mapping, key)
	if node.Kind != yaml.ScalarNode {
		return "", fmt.Errorf("line %d: the %s is not text: put quotes around it", node.Line, key)
	}
	text := node.Value
	if key == "description" && node.Style == 0 && hashWord.MatchString(node.LineComment) {
		text += " " + node.LineComment
	}
	text = oneLine(text)
	if length := utf8.RuneCountInString(text); length > limit {
		return "", fmt.Errorf("line %d: the %s has %d characters, and the limit is %d: shorten it", node.Line, key, length, limit)
	}
	return text, nil
}

// oneLine keeps a text from breaking out of its line in the prompt, or from commanding a terminal.
func oneLine(text string) string {
	return strings.Join(strings.Fields(strings.Join(strings.FieldsFunc(text, phrase.IsControl), " ")), " ")
}

// Instructions is what the model is shown when it reads the skill: the whole SKILL.md, and the names of the other files.
func (s Skill) Instructions() string {
	var names []string
	for path := range s.files {
		if len(names) == maxNamedFiles {
			names = append(names, "and more")
			break
		}
		names = append(names, phrase.Quote(path))
	}
	lead := fmt.Sprintf("The skill %s is in the folder %s. Paths in it are relative to that folder, which you must not change.", s.Name, phrase.Quote(s.Folder))
	if len(names) > 0 {
		lead += " Read or run its other files as it directs: " + strings.Join(names, ", ") + "."
	}
	return lead + "\n<skill>\n" + strings.TrimSpace(s.text) + "\n</skill>"
}

// files yields the paths of the skill's other files, within its folder. It follows no link.
func (s Skill) files(yield func(path string) bool) {
	_ = fs.WalkDir(os.DirFS(s.Folder), ".", func(path string, entry fs.DirEntry, _ error) error { // What cannot be listed is left out.
		switch {
		case path == "." || path == filepath.Base(s.file):
		case ignored(entry.Name()) && entry.IsDir():
			return fs.SkipDir
		case !ignored(entry.Name()) && !entry.IsDir() && !yield(path):
			return fs.SkipAll
		}
		return nil
	})
}

// ignored reports whether a file or a folder is one that a tool has left, and no author.
func ignored(name string) bool {
	return strings.HasPrefix(name, ".") || slices.Contains([]string{"node_modules", "__pycache__", "__MACOSX"}, name)
}
