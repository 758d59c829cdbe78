package chaos

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/dormouse/dormouse/internal/modeltest"
)

const (
	modelName = "openai/stand-in"
	// traceFile is the file in its workspace that each cell appends to.
	traceFile = "trace"
)

// model is a stand-in that makes up cells. Each has a token that no other has, not even one in the
// answer to the same request made again.
type model struct {
	*modeltest.Server
	// calm makes every reply the last of its turn.
	calm atomic.Bool

	mu     sync.Mutex
	random *rand.Rand
	// cells holds each cell that it has written, by its code.
	cells map[string]cell
}

// cell is what the model meant a cell to do.
type cell struct {
	token  string
	speaks bool
}

func newModel(t *testing.T) *model {
	t.Helper()
	m := &model{random: random("model"), cells: map[string]cell{}}
	m.Server = modeltest.New(t, m.respond)
	return m
}

func (m *model) respond(modeltest.Request) modeltest.Reply {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calm.Load() || m.random.IntN(5) == 0 {
		return modeltest.Text("That is all.")
	}
	cells := []string{m.writeCell()}
	for m.random.IntN(4) == 0 {
		cells = append(cells, m.writeCell())
	}
	return modeltest.Code(cells...)
}

// The parts of a cell. They leave no variable but the counter, so that a note about lost variables
// can be about no other.
const (
	countCode = `count = globals().get("count", 0)
print("ran", "TOKEN", count + 1, file=open("` + traceFile + `", "a"), flush=True)
count += 1`
	workCode  = `__import__("time").sleep(%.3f)`
	speakCode = `print((await local.send("TOKEN")).status, "TOKEN", 0, file=open("` + traceFile + `", "a"), flush=True)`
	napCode   = `await runtime.wait(%.3f, reason="TOKEN")`
	sleepCode = `await runtime.wait(reason="TOKEN")`
)

func (m *model) writeCell() string {
	c := cell{token: fmt.Sprint("cell-", len(m.cells)), speaks: m.random.IntN(2) == 0}
	parts := []string{countCode, fmt.Sprintf(workCode, m.random.Float64()/20)}
	if c.speaks {
		parts = append(parts, speakCode, fmt.Sprintf(workCode, m.random.Float64()/20))
	}
	switch m.random.IntN(10) {
	case 0, 1:
		parts = append(parts, fmt.Sprintf(napCode, m.random.Float64()/2))
	case 2:
		parts = append(parts, sleepCode)
	}
	code := strings.ReplaceAll(strings.Join(parts, "\n"), "TOKEN", c.token)
	m.cells[code] = c
	return code
}
