package packages

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

// MaxUnused is how long an environment stays after its last use. A session that comes back later makes it again.
const MaxUnused = 60 * 24 * time.Hour

// Collect deletes, in an installer's folder, the environments that are not in use and were last used before a time, and
// what installs that were killed have left. While an install is under way, it does nothing.
func Collect(dir string, before time.Time, inUse []Environment) error {
	busy := flock.New(filepath.Join(dir, busyLock))
	defer busy.Close()
	if locked, err := busy.TryLock(); !locked {
		if errors.Is(err, fs.ErrNotExist) { // Nothing was ever installed.
			return nil
		}
		return err
	}
	entries, err := os.ReadDir(filepath.Join(dir, environmentsDir))
	garbage := []string{filepath.Join(dir, scratchDir), filepath.Join(dir, locksDir)}
	if diedBeforeBoot(filepath.Join(dir, scratchDir)) { // uv does not sync, so a power cut may have left it empty files.
		garbage = slices.Insert(garbage, 0, filepath.Join(dir, cacheDir))
	}
	for _, entry := range entries {
		e := Environment(filepath.Join(dir, environmentsDir, entry.Name()))
		if info, err := os.Stat(e.join(versionsFile)); err == nil && info.ModTime().After(before) || slices.Contains(inUse, e) {
			continue
		}
		// Its files are links into the cache, so only that frees them. The other environments keep theirs.
		garbage = append(garbage, e.join(versionsFile), string(e), filepath.Join(dir, cacheDir), filepath.Join(dir, wheelsDir))
	}
	for _, path := range garbage {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	return err
}

// diedBeforeBoot reports whether an install left its scratch folder before the system last started.
func diedBeforeBoot(scratch string) bool {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime) // Without it, every install that died counts.
	boot := time.Now().Add(-time.Duration(uptime.Nano()))
	left, _ := os.ReadDir(scratch) // It is not there between installs.
	return slices.ContainsFunc(left, func(entry os.DirEntry) bool {
		info, err := entry.Info()
		return err == nil && info.ModTime().Before(boot)
	})
}
