package kernel

import (
	"io/fs"
	"math"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestFreeMemoryIsTheLeastThatAnyLimitLeaves(t *testing.T) {
	const meminfo = "MemTotal: 9000 kB\nMemAvailable:    1000 kB\n"
	tests := map[string]struct {
		files map[string]string
		want  int64
	}{
		"another system": {nil, math.MaxInt64},
		"no limit":       {map[string]string{"proc/meminfo": meminfo, "sys/fs/cgroup/memory.max": "max\n"}, 1000 << 10},
		"a container, whose cache can be dropped": {map[string]string{
			"proc/meminfo": meminfo, "proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "5000\n",
			"sys/fs/cgroup/memory.current": "4500\n", "sys/fs/cgroup/memory.stat": "active_file 7\ninactive_file 100\n",
		}, 607},
		"a group above the worker's": {map[string]string{
			"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "max\n",
			"sys/fs/cgroup/a/memory.max": "900\n", "sys/fs/cgroup/a/memory.current": "200\n",
		}, 700},
		"version 1": {map[string]string{
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "900\n", "sys/fs/cgroup/memory/memory.usage_in_bytes": "100\n",
		}, 800},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			root := fstest.MapFS{}
			for file, text := range test.files {
				root[file] = &fstest.MapFile{Data: []byte(text)}
			}
			assert.Equal(t, test.want, freeMemory(func(file string) ([]byte, error) { return fs.ReadFile(root, file[1:]) }))
		})
	}
}

func TestWithNoMemoryToSpareOnlyTheFirstKernelFits(t *testing.T) {
	w, err := New(Config{Dir: t.TempDir(), MinFreeMemory: math.MaxInt64})
	assert.NoError(t, err)
	assert.Equal(t, 1, w.room(0, 0))
	assert.Zero(t, w.room(0, 1))
	assert.Zero(t, w.room(1, 0))
}
