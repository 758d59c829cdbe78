package render

import (
	"strings"
	"testing"
	"time"

	"github.com/clipperhouse/displaywidth"
	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/api"
)

func TestProgressInALogIsALineNowAndThenAtTheRateOfThisRun(t *testing.T) {
	var log strings.Builder
	p, start := NewProgress(&log), time.Now()
	usage := api.Usage{Requests: 50, Tokens: api.Tokens{InputTokens: 1000, OutputTokens: 200}}

	p.Update(api.Tally{Rows: 10000, Completed: 5000}, start)
	p.Update(api.Tally{Rows: 10000, Completed: 5010}, start.Add(time.Second))
	p.Update(api.Tally{Rows: 10000, Completed: 5048, Failed: 2, Usage: usage}, start.Add(10*time.Second))
	p.Update(api.Tally{Rows: 10000, Completed: 5060}, start.Add(11*time.Second))
	p.Clear()
	assert.Equal(t, "5,050/10,000 · 2 failed · 5.0/s · 16m30s left · 1,200 tokens\n", log.String())
}

func TestProgressOnATerminalIsRedrawnInOneRow(t *testing.T) {
	var screen strings.Builder
	p, now := &Progress{w: &screen, redraw: true}, time.Now()
	tally := api.Tally{Rows: 4, Completed: 1}

	p.Update(tally, now)
	p.Update(tally, now)
	p.Clear()
	assert.Equal(t, "\r██████░░░░░░░░░░░░░░░░░░ 1/4\x1b[K\r\x1b[K", screen.String())
	for columns := 2; columns < 100; columns++ {
		assert.Less(t, displaywidth.String(p.bar(tally, "1/4 · 6.0/min · 30s left", columns)), columns)
	}
}
