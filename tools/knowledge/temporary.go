package knowledge

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"
)

const (
	// keptTemporary is how many temporary bases stay however long ago they were used.
	keptTemporary = 5
	// keptSinceUse keeps the others for the runs that may still be searching them.
	keptSinceUse = 24 * time.Hour
)

var isTemporary = regexp.MustCompile(`^file-[0-9a-f]{16}$`).MatchString

// ForPath returns the name of a base that has just one file or folder, as it is now. The same
// contents are indexed only once. Making such a base removes those that ForPath has not returned
// for a day, except for the 5 latest.
func (l *Library) ForPath(ctx context.Context, path string) (base string, err error) {
	found, err := l.findSources(ctx, []string{path})
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	fmt.Fprintln(hash, format)
	for _, file := range found.files {
		if file.inFolder {
			fmt.Fprintf(hash, "%q ", file.name)
		}
		fmt.Fprintln(hash, file.digest)
	}
	base = fmt.Sprintf("file-%.8x", hash.Sum(nil))
	if l.touch(base) {
		return base, nil
	}
	err = l.locked(ctx, func() error {
		if l.touch(base) { // Another made it while this one waited.
			return nil
		}
		if _, err := l.add(ctx, base, found); err != nil {
			return err
		}
		return l.prune()
	})
	if err != nil {
		return "", err
	}
	return base, nil
}

// touch notes that a base is in use, and reports whether it exists.
func (l *Library) touch(base string) bool {
	return os.Chtimes(l.path(base), time.Time{}, time.Now()) == nil
}

// prune removes the old temporary bases. The caller has the lock.
func (l *Library) prune() error {
	names, err := l.Names()
	if err != nil {
		return err
	}
	used := map[string]time.Time{}
	names = slices.DeleteFunc(names, func(name string) bool { return !isTemporary(name) })
	for _, name := range names {
		info, err := os.Stat(l.path(name))
		if err != nil {
			return err
		}
		used[name] = info.ModTime()
	}
	slices.SortFunc(names, func(a, b string) int { return used[b].Compare(used[a]) })
	for i, name := range names {
		if i < keptTemporary || time.Since(used[name]) < keptSinceUse {
			continue
		}
		if err := os.Remove(l.path(name)); err != nil {
			return err
		}
	}
	return nil
}
