//go:build race

package sqlite

import "flag"

// The race detector slows SQLite many times over, and learns nothing from more cases of one
// goroutine, or from more rounds between processes. A run without it has them all.
func init() {
	_ = flag.Set("rapid.checks", "5") // It fails only for what is not a number.
	creations, kills = 2, 2
}
