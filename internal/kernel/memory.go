package kernel

import (
	"math"
	"os"
	"path"
	"strconv"
	"strings"
)

// DefaultMinFreeMemory is the [Config.MinFreeMemory] of a workbench that sets none.
const DefaultMinFreeMemory = 256 << 20

// kernelBytes is about what a kernel's two processes take before their first cell.
const kernelBytes = 48 << 20

// Room returns how many more kernels could start now, without another giving way.
func (w *Workbench) Room() int {
	bound, _ := w.bound() // Start meets the same error, and reports it.
	return w.room(len(bound), int(w.pool.starting.Load()))
}

// Kept returns how many kernels the data folder has, the spare aside.
func (w *Workbench) Kept() int {
	bound, _ := w.bound()
	return len(bound)
}

func (w *Workbench) room(bound, starting int) int {
	fit := (freeMemory(os.ReadFile)-w.config.MinFreeMemory)/kernelBytes - int64(starting)
	if bound+starting == 0 {
		fit = max(fit, 1)
	}
	return int(max(0, min(fit, int64(w.config.MaxKernels-bound-starting))))
}

// freeMemory is what Linux says could be used without swapping, in the machine and in each control group
// above this process. Other systems seem to have no end of it.
func freeMemory(read func(string) ([]byte, error)) int64 {
	// number returns the one that follows a key at the start of a line.
	number := func(file, key string) (int64, bool) {
		data, _ := read(file)
		_, rest, found := strings.Cut("\n"+string(data), "\n"+key)
		words := strings.Fields(rest)
		if !found || len(words) == 0 {
			return 0, false
		}
		n, err := strconv.ParseInt(words[0], 10, 64)
		return n, err == nil
	}
	free := int64(math.MaxInt64)
	if kilobytes, ok := number("/proc/meminfo", "MemAvailable:"); ok {
		free = kilobytes << 10
	}
	within := func(dir, limitFile, usedFile, prefix string) {
		if limit, ok := number(path.Join(dir, limitFile), ""); ok {
			used, _ := number(path.Join(dir, usedFile), "")
			active, _ := number(path.Join(dir, "memory.stat"), prefix+"active_file ")
			inactive, _ := number(path.Join(dir, "memory.stat"), prefix+"inactive_file ")
			free = min(free, limit-max(0, used-active-inactive)) // Cached files give way.
		}
	}
	within("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
	groups, _ := read("/proc/self/cgroup")
	_, group, _ := strings.Cut(string(groups), "0::")
	for group = path.Clean("/" + strings.TrimSpace(group)); ; group = path.Dir(group) {
		within(path.Join("/sys/fs/cgroup", group), "memory.max", "memory.current", "")
		if group == "/" {
			return free
		}
	}
}
