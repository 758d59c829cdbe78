package server

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func numbered(frames []frame) []frame {
	return slices.DeleteFunc(frames, func(f frame) bool { return f.id == "" })
}

func TestStreamOutlastsSleepsAndTurnsAndResumesAnywhere(t *testing.T) {
	c := newCaller(t, modeltest.Code("await local.send('two\\n\\nlines')\nawait runtime.wait(reason='news')"), modeltest.Text("a"), modeltest.Text("b"), modeltest.Text("c"))
	c.post("/wake?model="+c.model, "go")
	f := c.follow("")
	frames := f.until(`"reason":"news"}`)
	frames = append(frames, f.until("keep-alive")...)
	for _, text := range []string{"up", "again", "once more"} {
		c.post("/wake", text)
		turn := f.until(`{"status":"completed"`)
		assert.NotEmpty(t, numbered(slices.Clone(turn)), "a turn's events come before its end")
		frames = append(frames, turn...)
	}
	all := numbered(frames)
	for i, frame := range all {
		require.Equal(t, fmt.Sprint(i+1), frame.id)
		assert.Contains(t, frame.data, fmt.Sprintf(`"type":%q`, frame.event))
	}

	for after := range len(all) + 1 {
		require.Eventually(t, func() bool { return len(c.handler.streams) == 1 }, testenv.Timeout, time.Millisecond, "a client that left gave up its place")
		resumed := c.follow("?after=1", "Last-Event-ID", fmt.Sprint(after))
		assert.Equal(t, all[after:], numbered(resumed.until("event: status")))
		resumed.Close()
	}
	assert.Equal(t, http.StatusConflict, c.call("GET", c.path+"/events?after=999", "").status)

	require.NoError(t, c.client.Remove(c.ctx, c.session))
	last := f.until("")
	require.NotEmpty(t, last)
	assert.Equal(t, typeError, last[len(last)-1].event)
}

func TestDeltasAreOptionalAndHaveNoID(t *testing.T) {
	c := newCaller(t)
	scripts.Store(c.session, modeltest.Sequence(modeltest.Reply{Content: "Let me think", Hang: true}, modeltest.Text("Stopped.")))
	c.post("/wake?model="+c.model, "go")
	with, without := c.follow("?deltas=true"), c.follow("")
	frames := with.until("event: delta")
	assert.Empty(t, frames[len(frames)-1].id)

	c.post("/wake?interrupt=true", "stop")
	with.until("event: discard")
	for _, frame := range without.until("Stopped.") {
		assert.NotContains(t, []string{typeDelta, typeDiscard}, frame.event)
	}
}

func TestStreamsAreBoundedAndEndWithTheServer(t *testing.T) {
	c := newCaller(t)
	c.post("/wake?model="+c.model, "go")
	c.waitForStatus(api.StatusCompleted)
	feeds := []feed{c.follow(""), c.follow(""), c.follow("")}
	r := c.call("GET", c.path+"/events", "")
	assert.Equal(t, http.StatusServiceUnavailable, r.status)
	assert.NotEmpty(t, r.header.Get("Retry-After"))

	c.stop()
	for _, f := range feeds {
		f.until("") // A connection that was cut, and not ended, would fail here.
	}
}
