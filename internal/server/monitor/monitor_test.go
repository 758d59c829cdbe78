package monitor_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/server/monitor"
)

func TestReadinessGivesItsCauseWhileTheProcessLives(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	draining := make(chan struct{})
	m, err := monitor.Serve(listener, draining, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(m.Close)
	expect := func(want string) {
		t.Helper()
		for path, want := range map[string]string{monitor.ReadyPath: want, monitor.HealthPath: "alive"} {
			answer, good, err := monitor.Ask(t.Context(), listener.Addr().String(), path)
			require.NoError(t, err)
			assert.Equal(t, want, answer)
			assert.Equal(t, want == "ready" || want == "alive", good)
		}
	}
	works := monitor.Check{Name: "temporal", Ask: func(context.Context) error { return nil }}

	expect("starting")
	m.Watch(works, monitor.Check{Name: "store", Ask: func(context.Context) error { return errors.New("it is down") }})
	expect("store: it is down")
	m.Watch(works)
	expect("ready")
	close(draining)
	expect("draining")
}

func TestAnotherServersSuccessIsNotReadiness(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>")) }))
	defer other.Close()
	_, good, err := monitor.Ask(t.Context(), other.Listener.Addr().String(), monitor.ReadyPath)
	assert.ErrorContains(t, err, "some other server")
	assert.False(t, good)
}
