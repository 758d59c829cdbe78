//go:build !linux

package workspace

import "time"

// fileClock returns the earliest time that a file written now can get.
func fileClock() time.Time { return time.Now() }
