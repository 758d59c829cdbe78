package program_test

import (
	"context"
	"encoding/json"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/toolbox/program"
	"github.com/dormouse/dormouse/tools/mcp"
)

// A peer is the program's end of a connection. It answers a call with its name, once the test lets it.
type peer struct {
	name, function  string
	leaving, silent atomic.Bool
	calls           atomic.Int32
	release         chan struct{}

	replies chan []byte
	closed  chan struct{}
	close   func()
}

func connect(ctx context.Context, t *testing.T, to *program.Connections, name, function string) *peer {
	p := &peer{name: name, function: function, release: make(chan struct{}, 10), replies: make(chan []byte, 10), closed: make(chan struct{})}
	p.close = sync.OnceFunc(func() { close(p.closed) })
	t.Cleanup(p.close)
	go func() { assert.NoError(t, to.Serve(ctx, "shop", p)) }()
	synctest.Wait()
	return p
}

func (p *peer) Close() error {
	p.close()
	return nil
}

func (p *peer) Read() ([]byte, error) {
	select {
	case reply := <-p.replies:
		return reply, nil
	case <-p.closed:
		return nil, io.EOF
	}
}

func (p *peer) Write(message []byte) error {
	var request struct {
		ID     json.RawMessage
		Method string
	}
	if err := json.Unmarshal(message, &request); err != nil || request.ID == nil || p.silent.Load() {
		return err
	}
	reply := func(rest string) {
		p.replies <- []byte(`{"jsonrpc":"2.0","id":` + string(request.ID) + `,` + rest + `}`)
	}
	switch {
	case request.Method == "initialize":
		reply(`"result":{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"p","version":"1"}}`)
	case request.Method == "tools/list":
		reply(`"result":{"tools":[{"name":"` + p.function + `","inputSchema":{}}]}`)
	case request.Method == "ping" && !p.leaving.Load():
		reply(`"result":{}`)
	case request.Method == "tools/call":
		p.calls.Add(1)
		go func() {
			select {
			case <-p.release:
				reply(`"result":{"content":[{"type":"text","text":"` + p.name + `"}]}`)
			case <-p.closed:
			}
		}()
	default:
		reply(`"error":{"code":-32601,"message":"no"}`)
	}
	return nil
}

// call begins a call, and returns what waits for its end.
func call(t *testing.T, connections *program.Connections) func() (string, error) {
	var answer mcp.Answer
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = connections.Call(t.Context(), "shop", "charge", json.RawMessage(`{}`))
		done <- err
	}()
	synctest.Wait()
	return func() (string, error) {
		err := <-done
		return answer.Text, err
	}
}

func answeredBy(t *testing.T, p *peer, wait func() (string, error)) {
	t.Helper()
	p.release <- struct{}{}
	name, err := wait()
	require.NoError(t, err)
	assert.Equal(t, p.name, name)
}

func TestCallsGoToTheLeastBusyProgramThatHasTheFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var connections program.Connections
		other := connect(t.Context(), t, &connections, "other", "refund")
		_, err := call(t, &connections)()
		require.ErrorContains(t, err, "no such function")

		older, newer := connect(t.Context(), t, &connections, "older", "charge"), connect(t.Context(), t, &connections, "newer", "charge")
		first, second := call(t, &connections), call(t, &connections)
		answeredBy(t, newer, first)
		answeredBy(t, older, second)
		assert.Zero(t, other.calls.Load())
		assert.ErrorAs(t, connections.Check("desk"), new(*program.DownError))
	})
}

func TestAProgramThatIsLeavingEndsItsCallsAndGetsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var connections program.Connections
		p := connect(t.Context(), t, &connections, "p", "charge")
		underWay := call(t, &connections)
		p.leaving.Store(true)
		_, err := call(t, &connections)()
		require.ErrorAs(t, err, new(*program.DownError))
		time.Sleep(time.Minute)
		answeredBy(t, p, underWay)
		assert.EqualValues(t, 1, p.calls.Load())
	})
}

func TestAWorkerThatIsStoppingWaitsForItsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var connections program.Connections
		ctx, stop := context.WithCancel(t.Context())
		p := connect(ctx, t, &connections, "p", "charge")
		underWay := call(t, &connections)
		stop()
		synctest.Wait()
		require.Error(t, connections.Check("shop"))
		answeredBy(t, p, underWay)
		<-p.closed
	})
}

func TestAProgramWhoseMachineHasGoneIsSentNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var connections program.Connections
		p := connect(t.Context(), t, &connections, "p", "charge")
		underWay := call(t, &connections)
		p.silent.Store(true)
		_, err := call(t, &connections)()
		require.ErrorAs(t, err, new(*program.DownError))
		_, err = underWay()
		require.Error(t, err)
		assert.NotErrorIs(t, err, mcp.ErrNotSent, "it may have run")
		assert.NotErrorAs(t, err, new(*program.DownError))
	})
}
