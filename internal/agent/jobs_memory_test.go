//go:build linux

package agent_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWakeSaysWhyAJobWasKilledForLackOfMemory(t *testing.T) {
	r := newRig(t, cells(imports+`own = b'x' * (70 << 20)
hog = subprocess.Popen(GATE + """; python3 -c 'import signal; held = b"x" * (130 << 20); signal.pause()'""", shell=True)
await runtime.wait()`, "len(own) >> 20")...)
	r.bench.Sandbox.MaxMemory = 192 << 20
	r.restart()
	sleep := r.fallAsleep()
	r.openGate()
	r.sleepOn(sleep)
	assert.Equal(t, "70", r.step())
	assert.Regexp(t, `\(python3 -c import signal.*\) was killed .* may have 192 MiB of memory in all`, r.toldOfJobs())
}
