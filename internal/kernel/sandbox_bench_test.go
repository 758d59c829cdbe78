package kernel

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkBind is what a wake pays for a warm spare, with the sandbox and without.
func BenchmarkBind(b *testing.B) {
	for _, off := range []bool{false, true} {
		b.Run(fmt.Sprint("off=", off), func(b *testing.B) {
			w, err := New(Config{Dir: b.TempDir(), Python: os.Getenv("DORMOUSE_TEST_PYTHON"), Sandbox: Sandbox{Off: off}})
			require.NoError(b, err)
			defer func() { require.NoError(b, w.Close()) }()
			for b.Loop() {
				b.StopTimer()
				k, err := w.launchKernel(b.Context())
				require.NoError(b, err)
				time.Sleep(time.Second) // A spare finishes its imports before it is needed.
				b.StartTimer()
				require.NoError(b, k.bind(b.Context(), "alice"))
				b.StopTimer()
				require.NoError(b, k.Kill(b.Context()))
				b.StartTimer()
			}
		})
	}
}
