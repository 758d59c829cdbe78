package app

import (
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// boundTo is a listener of which only the address is asked.
type boundTo struct {
	net.Listener
	ip string
}

func (b boundTo) Addr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(b.ip), Port: 8080} }

func TestLinksLeadToAnAddressThatCanBeReached(t *testing.T) {
	host, err := os.Hostname()
	require.NoError(t, err)
	for ip, want := range map[string]string{"0.0.0.0": host, "::": host, "10.0.0.5": "10.0.0.5", "::1": "[::1]"} {
		p := process{listener: boundTo{ip: ip}}
		assert.Equal(t, "http://"+want+":8080", p.publicURL())
		p.PublicURL = "https://agents.example"
		assert.Equal(t, "https://agents.example", p.publicURL())
	}
	assert.Empty(t, new(process).linkOptions(), "a worker with no port has nothing to link to")
}
