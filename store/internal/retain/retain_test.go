package retain_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store/internal/retain"
)

func TestTrimKeepsTheNewestThatFit(t *testing.T) {
	const half = limits.MaxEarlierBytes / 2
	for name, test := range map[string]struct{ bytes, want []int64 }{
		"all fit":                 {[]int64{half, half}, []int64{half, half}},
		"one byte too many":       {[]int64{1, half, half}, []int64{half, half}},
		"a large one ends it":     {[]int64{1, 2 * half, 2}, []int64{2}},
		"the newest is too large": {[]int64{1, 2*half + 1}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			var s retain.Earlier
			for _, bytes := range test.bytes {
				s = append(s, retain.Entry{Bytes: bytes})
			}
			var got []int64
			for _, entry := range s.Trim() {
				got = append(got, entry.Bytes)
			}
			assert.Equal(t, test.want, got)
		})
	}
}
