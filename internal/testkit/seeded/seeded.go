// Package seeded runs property tests on the same cases each time, so that a test never fails by
// luck. The flag -rapid.seed picks other cases.
package seeded

import (
	"flag"
	"sync"

	"pgregory.net/rapid"
)

var seed = sync.OnceFunc(func() {
	if value := flag.Lookup("rapid.seed").Value; value.String() == "0" {
		_ = value.Set("1") // It fails only for what is not a number.
	}
})

// Check is [rapid.Check] with a fixed seed.
func Check(t rapid.TB, property func(*rapid.T)) {
	t.Helper()
	seed()
	rapid.Check(t, property)
}
