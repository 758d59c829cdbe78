package folder

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/internal/kernel/workspace"
	"github.com/dormouse/dormouse/internal/text/textfile"
	"github.com/dormouse/dormouse/store"
)

const (
	instructionsFile = "AGENTS.md"
	// maxInstructionsBytes is how much of it goes into each request. The model can read the rest.
	maxInstructionsBytes = 32 << 10
)

// readInstructions gives the folder its AGENTS.md, which counts even if git ignores it, and names those further down.
func (s *scan) readInstructions(folder *store.Folder, encoding textfile.Encoding) error {
	name := instructionsFile
	var nested []string
	for _, file := range s.found {
		switch {
		case !strings.EqualFold(path.Base(file.Path), instructionsFile) || file.Mode.IsDir() || workspace.InGit(file.Path):
		case strings.Contains(file.Path, "/"):
			nested = append(nested, strconv.Quote(file.Path))
		case !s.copies(name):
			name = file.Path
		}
	}
	folder.MoreInstructions = firstNamed(nested)

	target, _ := filepath.EvalSymlinks(s.dir + "/" + name)
	if info, err := os.Stat(target); err != nil || !info.Mode().IsRegular() {
		return nil //nolint:nilerr // The folder has no instructions.
	}
	inside := strings.TrimPrefix(target, s.dir+"/")
	if inside != name && !s.copies(inside) {
		s.notes = append(s.notes, name+" is a link to a file that is not in the copy, so the model is not shown it")
		return nil
	}
	text, err := encoding.Read(target, limits.MaxTextBytes)
	if err != nil {
		return limits.Invalidf("%w", err)
	}
	folder.Instructions = strings.TrimSpace(string(text))
	if len(folder.Instructions) > maxInstructionsBytes {
		folder.Instructions = strings.ToValidUTF8(folder.Instructions[:maxInstructionsBytes], "") + "\n[It is cut here. Read the rest in " + name + ".]"
		s.notes = append(s.notes, name+" is long, so the model is shown its first "+strconv.Itoa(maxInstructionsBytes>>10)+" KiB, and told to read the rest")
	}
	return nil
}

// copies reports whether the copy has a file or link of that name.
func (s *scan) copies(name string) bool {
	return !workspace.InGit(name) && slices.ContainsFunc(s.found, func(file source) bool { return file.Path == name })
}
