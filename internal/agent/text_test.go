package agent

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestElapsed(t *testing.T) {
	for want, d := range map[string]time.Duration{
		"0ms": 400 * time.Microsecond, "999ms": time.Second - 1, "1.00s": time.Second, "1.23s": 1234 * time.Millisecond,
		"9.99s": 10*time.Second - 1, "12.3s": 12345 * time.Millisecond, "59.9s": time.Minute - 1,
		"1m05s": 65 * time.Second, "120m00s": 2 * time.Hour,
	} {
		assert.Equal(t, want, elapsed(d))
	}
}
