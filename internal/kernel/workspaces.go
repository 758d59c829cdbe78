package kernel

import (
	"errors"
	"io/fs"
	"os"
	"time"
)

// Workspaces returns each workspace that has a folder, a home or a scratch folder here, with the latest
// time at which an entry came to one of those or left it.
func (w *Workbench) Workspaces() (map[string]time.Time, error) {
	changed := map[string]time.Time{}
	for _, parent := range w.layout.binding("").dirs() {
		entries, err := os.ReadDir(parent)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && info.IsDir() && info.ModTime().After(changed[entry.Name()]) {
				changed[entry.Name()] = info.ModTime()
			}
		}
	}
	return changed, nil
}
