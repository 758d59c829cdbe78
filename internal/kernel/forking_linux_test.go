package kernel_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMultiprocessingForksUnlessACellChooses(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, code, want string }{
		{"a pool", "with mp.Pool(1) as pool: got = pool.map(square, [3])\ngot", "[9]"},
		{"an executor", "from concurrent.futures import ProcessPoolExecutor as E\nwith E(1) as e: got = e.submit(square, 3).result()\ngot", "9"},
		{"a choice", "mp.set_start_method('spawn')\nmp.get_start_method()", "'spawn'"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := start(t)
			s.eval(t, "import sys\nassert 'multiprocessing' not in sys.modules\nimport multiprocessing as mp\ndef square(n): return n * n")
			assert.Equal(t, c.want, s.eval(t, c.code))
		})
	}
}
