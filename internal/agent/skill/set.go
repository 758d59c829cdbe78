package skill

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const (
	// maxDepth is how far below a listed folder a skill may be.
	maxDepth = 4
	// maxFolders is how many folders are looked through for one listed folder's skills.
	maxFolders = 2000
)

const briefingLead = "Skills are instructions for certain tasks. If one of these fits your task, first run `await runtime.skill(NAME)` " +
	"in a cell of its own: that shows you the whole skill, and returns its folder as a Path. Read it again if it is no longer in view."

// A Set is the skills in a profile's folders. It looks at those each time that it is asked, so that a skill can be edited,
// added or removed while a worker runs. It is safe for concurrent use. A nil Set has no skills.
type Set struct {
	listed []string
	logger *slog.Logger

	mu sync.Mutex
	// known has the last reading of each SKILL.md, by its path.
	known map[string]reading
	// logged is the text of the faults that the logger last heard of.
	logged string
}

// A reading is a skill, and the state of the file that it was read from.
type reading struct {
	skill Skill
	info  fs.FileInfo
}

// Open returns the set of some folders, each a skill or a folder of skills. Its error names every skill that is broken.
// The logger hears of those that break later.
func Open(folders []string, logger *slog.Logger) (*Set, error) {
	if len(folders) == 0 {
		return nil, nil
	}
	s := &Set{logger: cmp.Or(logger, slog.New(slog.DiscardHandler))}
	for _, folder := range folders {
		absolute, err := filepath.Abs(folder)
		if err != nil {
			return nil, err
		}
		s.listed = append(s.listed, absolute)
	}
	_, err := s.load()
	return s, err
}

// Listed returns the folders that the set was opened with.
func (s *Set) Listed() []string {
	if s == nil {
		return nil
	}
	return s.listed
}

// Skills returns the skills that can be read now, in the order of their names.
func (s *Set) Skills() []Skill {
	if s == nil {
		return nil
	}
	skills, err := s.load()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && fmt.Sprint(err) != s.logged {
		s.logger.Warn("a skill is left out", "error", err)
	}
	s.logged = fmt.Sprint(err)
	return skills
}

// Find returns the skill of a name. Its error is for the model.
func (s *Set) Find(name string) (Skill, error) {
	if s == nil {
		return Skill{}, errors.New("this agent has no skills")
	}
	skills, broken := s.load()
	if i := slices.IndexFunc(skills, func(skill Skill) bool { return skill.Name == name }); i >= 0 {
		return skills[i], nil
	}
	return Skill{}, errors.Join(fmt.Errorf("there is no skill %.200q: give a name from your list of skills", name), broken)
}

// Briefing is the paragraph of the system prompt that lists the skills. It has no path, so it is the same on every host.
func (s *Set) Briefing() string {
	var list strings.Builder
	for _, skill := range s.Skills() {
		if !skill.Unlisted {
			fmt.Fprintf(&list, "\n- %s: %s", skill.Name, skill.Description)
		}
	}
	if list.Len() == 0 {
		return ""
	}
	return briefingLead + list.String()
}

// Folders returns each folder that has a SKILL.md now, with no link in its path. A broken skill's is among them, so that
// an edit which is half done changes nothing for the kernels that run.
func (s *Set) Folders() (folders []string) {
	for _, file := range s.search().files {
		folders = append(folders, filepath.Dir(file))
	}
	return folders
}

// Warnings names what the user may expect cells to have, and they do not.
func (s *Set) Warnings() (warnings []string) {
	for _, folder := range s.search().empty {
		warnings = append(warnings, folder+" has no SKILL.md, so it is no skill, and cells cannot read it")
	}
	folders := s.Folders()
	for _, skill := range s.Skills() {
		for path := range skill.files {
			link := filepath.Join(skill.Folder, path)
			target, _ := filepath.EvalSymlinks(link) // A link that leads nowhere is as much out of reach.
			if !slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(target+"/", folder+"/") }) {
				warnings = append(warnings, link+" is a link out of the skills, which cells can follow only to a path in allow_read")
			}
		}
	}
	return warnings
}

// load returns the skills that can be read, and an error for all that cannot. It reads only the files that have changed.
func (s *Set) load() (skills []Skill, _ error) {
	found := s.search()
	faults := found.faults
	s.mu.Lock()
	defer s.mu.Unlock()
	known := map[string]reading{}
	files := map[string]string{} // by the name of their skill
	for _, file := range found.files {
		r, err := s.known[file].renew(file)
		if err != nil {
			faults = append(faults, err)
			continue
		}
		known[file] = r
		if first, taken := files[r.skill.Name]; taken {
			faults = append(faults, fmt.Errorf("%s: %s has the name %q too: rename one of them, or list only one", file, first, r.skill.Name))
			continue
		}
		files[r.skill.Name] = file
		skills = append(skills, r.skill)
	}
	s.known = known
	slices.SortFunc(skills, func(a, b Skill) int { return cmp.Compare(a.Name, b.Name) })
	return skills, errors.Join(faults...)
}

// renew reads a file, unless this reading of it still holds.
func (r reading) renew(file string) (reading, error) {
	info, err := os.Stat(file)
	switch {
	case err != nil:
		return reading{}, fmt.Errorf("%w: check the file, and where it leads if it is a link", err)
	case !info.Mode().IsRegular(): // To open a pipe would block.
		return reading{}, fmt.Errorf("%s is not a file: replace it with one", file)
	case os.SameFile(info, r.info) && info.Size() == r.info.Size() && info.ModTime().Equal(r.info.ModTime()):
		return r, nil
	}
	skill, err := read(file)
	return reading{skill, info}, err
}

// A search finds the SKILL.md files in the listed folders.
type search struct {
	files  []string
	faults []error
	// empty are the folders that lie beside skills, and hold none.
	empty []string
	// holds says of each folder that was entered whether it holds a skill. Links can lead to one folder twice.
	holds map[string]bool
	// room is how many more folders may be entered.
	room int
}

func (s *Set) search() *search {
	found := &search{holds: map[string]bool{}}
	for _, listed := range s.Listed() {
		if err := found.addListed(listed); err != nil {
			found.faults = append(found.faults, err)
		}
	}
	return found
}

func (s *search) addListed(listed string) error {
	if isSkillFile(filepath.Base(listed)) {
		listed = filepath.Dir(listed)
	}
	folder, err := filepath.EvalSymlinks(listed)
	if err != nil {
		return fmt.Errorf("%w: give a skill's folder, or a folder of skills", err)
	}
	if info, err := os.Stat(folder); err == nil && !info.IsDir() {
		return fmt.Errorf("%s is a file: give a skill's folder, and unpack an archive first", listed)
	}
	s.room = maxFolders
	switch holds := s.enter(folder, 0); {
	case s.room < 0:
		return fmt.Errorf("%s holds more than %d folders: list those that have the skills", listed, maxFolders)
	case !holds:
		return fmt.Errorf("%s has no SKILL.md, in it or up to %d folders below: add a skill, or list the folder that has it if that is hidden or deeper", listed, maxDepth)
	}
	return nil
}

// enter adds the skills of a folder that has no link in its path, and reports whether it holds any.
func (s *search) enter(folder string, depth int) bool {
	if holds, entered := s.holds[folder]; entered && (holds || depth > 0) {
		return holds
	}
	s.holds[folder] = false
	s.room--
	if s.room < 0 {
		return false
	}
	entries, err := os.ReadDir(folder)
	if err != nil {
		s.faults = append(s.faults, fmt.Errorf("%w: let the worker's user read it", err))
	}
	// The entries are sorted, so SKILL.md comes before skill.md.
	if i := slices.IndexFunc(entries, func(entry fs.DirEntry) bool { return isSkillFile(entry.Name()) }); i >= 0 {
		s.files = append(s.files, filepath.Join(folder, entries[i].Name()))
		s.holds[folder] = true
		return true
	}
	for _, entry := range entries {
		switch below := s.subfolder(folder, entry); {
		case below == "" || depth == maxDepth:
		case s.enter(below, depth+1):
			s.holds[folder] = true
		case depth == 0:
			s.empty = append(s.empty, filepath.Join(folder, entry.Name()))
		}
	}
	return s.holds[folder]
}

// subfolder returns the path, with no link in it, of an entry that may hold skills. For any other it returns "".
func (s *search) subfolder(folder string, entry fs.DirEntry) string {
	path := filepath.Join(folder, entry.Name())
	switch {
	case ignored(entry.Name()):
		return ""
	case entry.IsDir():
		return path
	case entry.Type() != fs.ModeSymlink:
		return ""
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		s.faults = append(s.faults, fmt.Errorf("%s is a link that leads nowhere: fix it, or remove it", path))
	}
	if info, err := os.Stat(target); err != nil || !info.IsDir() {
		return ""
	}
	return target
}

func isSkillFile(name string) bool { return strings.EqualFold(name, "SKILL.md") }
