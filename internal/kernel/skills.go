package kernel

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
)

// Skills says where a profile's skills are. This package knows nothing of their format.
type Skills interface {
	// Listed returns the places in which they are looked for. A kernel that was given others is outdated.
	Listed() []string
	// Folders returns the skills' own folders as they are now, with no link in their paths.
	Folders() []string
}

// listedSkills is empty unless cells need a grant to read skills.
func (w *Workbench) listedSkills() []string {
	if w.config.Skills == nil || !w.Confined() {
		return nil
	}
	return w.config.Skills.Listed()
}

// CheckSkills returns a [*SandboxError] if cells cannot be given one of [Config.Skills].
func (w *Workbench) CheckSkills() error {
	if len(w.listedSkills()) == 0 {
		return nil
	}
	_, err := w.skillGrants(w.config.Skills.Folders())
	return err
}

// SkillsChanged reports whether a skill has been added, removed or replaced since a kernel started. Its sandbox cannot
// follow that, so it is best replaced.
func (w *Workbench) SkillsChanged(kernelID string) bool {
	if len(w.listedSkills()) == 0 {
		return false
	}
	granted, _ := os.ReadFile(w.layout.kernel(kernelID).join("skills"))
	return string(granted) != identify(w.config.Skills.Folders())
}

// grantSkills adds the skills that there are now to a new kernel's policy.
func (k *Kernel) grantSkills(ctx context.Context, p *policy) error {
	w := k.bench
	if len(w.listedSkills()) == 0 {
		return nil
	}
	folders := w.config.Skills.Folders()
	grants, err := w.skillGrants(folders)
	if err != nil {
		w.config.Logger.WarnContext(ctx, "cells cannot read a skill", "error", err)
	}
	p.Grants = append(p.Grants, grants...)
	return os.WriteFile(k.folder.join("skills"), []byte(identify(folders)), 0o600)
}

// skillGrants lets cells read the folders of skills, and run what is in them. It leaves out a folder that is hidden or
// that cells can change, and names it in the error. In such a one, a cell could make a link to more than it was given.
func (w *Workbench) skillGrants(folders []string) (grants []grant, err error) {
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

// identify names folders with their inodes, since a grant does not pass to a new folder that has the old one's path.
func identify(folders []string) string {
	var text strings.Builder
	for _, folder := range folders {
		if info, err := os.Stat(folder); err == nil {
			fmt.Fprintln(&text, info.Sys().(*syscall.Stat_t).Ino, folder)
		}
	}
	return text.String()
}
