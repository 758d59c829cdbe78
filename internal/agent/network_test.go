package agent_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/store"
)

func TestJobsRefusalIsToldAndRecordedWithNoLaterCell(t *testing.T) {
	r := newRig(t, cells(imports+`
def fetch():
    import socket
    gate()
    socket.socket()  # With no loopback, this is what is refused.
    socket.gethostbyname('a.invalid')
p = multiprocessing.get_context('fork').Process(target=fetch)
p.start()
await runtime.wait(until=p)`, "1")...)
	if !r.Workbench.Confined() {
		t.Skip("only the sandbox refuses a host")
	}
	sleep := r.fallAsleep()
	r.openGate()
	r.sleepOn(sleep)
	r.generate()
	r.settle(0)
	r.settle(0)

	assert.Contains(t, r.toldOfJobs(), "The sandbox refused ")
	notices := bodies[store.Notice](r)
	require.Len(t, notices, 1)
	require.Len(t, notices[0].Connections, 1)
	assert.Equal(t, "refused", notices[0].Connections[0].Status)
}
