package kernel

import (
	"os"
	"slices"
	"syscall"
)

// skillFolders returns the folders of the skills that confined cells may read now.
func (w *Workbench) skillFolders() []string {
	if w.config.Skills == nil || !w.Confined() {
		return nil
	}
	return w.config.Skills()
}

// skillGrants lets cells read the folders of skills, and run what is in them. It leaves out a folder that is hidden or
// that cells can change, and names it in the error. In such a one, a cell could make a link to more than it was given.
func (w *Workbench) skillGrants(folders []string) (grants []grant, err error) {
	if len(folders) == 0 {
		return nil, nil
	}
	hidden := w.config.Sandbox.hidden(w.layout)
	writable := grantsOf(w.config.Sandbox.AllowWrite, accessWrite)
	for _, folder := range folders {
		secret := slices.IndexFunc(hidden, func(path string) bool { return within(folder, path) })
		open := slices.IndexFunc(writable, func(g grant) bool { return within(folder, g.Path) })
		switch {
		case secret >= 0:
			err = refusef("the skill %s is in %s, which cells may not see: move it out", folder, hidden[secret])
		case open >= 0:
			err = refusef("--allow-write %s would let a cell change the skill %s: move the skill, or allow a folder beside it", writable[open].Path, folder)
		default:
			grants = append(grants, grant{folder, accessRead}.without(hidden)...)
		}
	}
	return grants, err
}

// CheckSkills returns a [*SandboxError] if cells cannot be given one of [Config.Skills].
func (w *Workbench) CheckSkills() error {
	_, err := w.skillGrants(w.skillFolders())
	return err
}

// inodes identifies folders as Landlock does. A grant does not pass to a new folder with the old one's path, and a
// grant keeps its inode's number from being used again.
func inodes(folders []string) map[string]uint64 {
	numbers := map[string]uint64{}
	for _, folder := range folders {
		if info, err := os.Stat(folder); err == nil {
			numbers[folder] = info.Sys().(*syscall.Stat_t).Ino
		}
	}
	return numbers
}
