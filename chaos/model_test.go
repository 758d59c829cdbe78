package chaos

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

const (
	modelName = "openai/stand-in"
	// traceFile is the file in its workspace that each cell appends to.
	traceFile   = "trace"
	tokenPrefix = "cell-"
	// farewell starts the last reply of a turn, and the request's subject ends it.
	farewell = "That is all for "
)

// models are the stand-in through each API. A session goes from one to the next with every input.
var models = []string{modelName, "responses/stand-in", "anthropic/stand-in"}

var (
	sessionName = regexp.MustCompile(`agent-\d+\.\d+`)
	tokenName   = regexp.MustCompile(tokenPrefix + `\d+`)
	subjectName = regexp.MustCompile(sessionName.String() + `|(child|chain) of ` + tokenName.String())
)

// subjectOf says whom a request is for: a user's session by its name, and a child by its prompt.
func subjectOf(request modeltest.Request) string {
	first := slices.IndexFunc(request.Messages, func(m llm.Message) bool { return m.Role == llm.RoleUser })
	return subjectName.FindString(request.Messages[first].Content)
}

var childChain = api.Chain{Name: "errand", Tasks: []api.Task{{Template: &api.Template{Name: "only", UserPromptDefault: "{prompt}"}}}}

// model is a stand-in that makes up cells. Each has a token that no other has, not even one in the
// answer to the same request made again.
type model struct {
	*modeltest.Server
	// calm makes every reply the last of its turn.
	calm atomic.Bool
	// childHoldsWanted counts the strikes that wait for a child with a hold, which chance alone gives seldom.
	childHoldsWanted atomic.Int32
	// followUps means that the worker has the tools, rules and chain that cells may use.
	followUps bool
	// hasty holds the subjects whose cells have a short budget, and may make a call that outlasts it.
	hasty sync.Map
	// witness, if set, is a folder that outlasts any host. Cells keep their trace there, by workspace.
	witness string

	mu        sync.Mutex
	random    *rand.Rand
	summaries int
	// cells holds each cell that it has written, by its code.
	cells map[string]cell
}

// cell is what the model meant a cell to do.
type cell struct {
	token string
	// review is what the rules make of its message, or empty if it has none.
	review store.SpeechStatus
	// call is the name of its one call with an effect, if it has one.
	call string
}

func (c cell) message() string { return c.token + " is to be " + string(c.review) }

// The calls that a cell can make.
const (
	buy      = "tools.shop.post"
	pay      = "tools.bank.post" // It needs approval.
	spawn    = "runtime.spawn"
	runChain = "runtime.chain"
)

func newModel(t *testing.T, followUps bool) *model {
	t.Helper()
	m := &model{followUps: followUps, random: random("model"), cells: map[string]cell{}}
	m.Server = modeltest.New(t, m.respond)
	return m
}

func (m *model) respond(request modeltest.Request) modeltest.Reply {
	m.mu.Lock()
	defer m.mu.Unlock()
	subject, replies := subjectOf(request), 4
	child := strings.HasPrefix(subject, "child")
	if child {
		replies = 2
	}
	switch {
	case strings.HasPrefix(subject, "chain"):
		return modeltest.Text(farewell + subject + ".")
	case len(request.Tools) == 0:
		m.summaries++
		return modeltest.Text(fmt.Sprint("Summary ", m.summaries))
	case m.calm.Load() || m.random.IntN(replies) == 0:
		return modeltest.Text(farewell + subject + ".")
	}
	_, hasty := m.hasty.Load(subject)
	cells := []string{m.writeCell(child, hasty)}
	for m.random.IntN(4) == 0 {
		cells = append(cells, m.writeCell(child, hasty))
	}
	return modeltest.Code(cells...)
}

func (m *model) cellOf(token string) cell {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.cells {
		if c.token == token {
			return c
		}
	}
	return cell{}
}

// The parts of a cell. They leave no variable but the counter and the condition, so that a note about
// lost variables can hardly be about another.
const (
	toTrace   = `, file=open(TRACE, "a"), flush=True)`
	countCode = `count = globals().get("count", 0)
print("ran", "TOKEN", count + 1` + toTrace + `
count += 1`
	cwd      = `__import__("os").getcwd().split("/")`
	hostCode = `print("on", "TOKEN", ` + cwd + `[-3]` + toTrace + `
print("tally", "TOKEN", open("tally", "a").tell() + 1` + toTrace + `
print(file=open("tally", "a"), flush=True)`
	workCode  = `__import__("time").sleep(%.3f)`
	speakCode = `print("said", "TOKEN", (await local.send(%q)).status` + toTrace
	buyCode   = `try:
    await tools.shop.post("TOKEN")
    print("called", "TOKEN", "completed"` + toTrace + `
except tools.Unknown:
    print("called", "TOKEN", "unknown"` + toTrace + `
except tools.Error:
    print("called", "TOKEN", "error"` + toTrace
	handleCode = `print("called", "TOKEN", await %s(%s)` + toTrace
	napCode    = `await runtime.wait(%.3f, reason="TOKEN")`
	sleepCode  = `await runtime.wait(reason="TOKEN")`
	pollCode   = `async def ready():
    return (await tools.shop.get("TOKEN"))["text"]
await runtime.wait(3600, reason="TOKEN", until=ready, every=0.05)`
)

var callCode = map[string]string{
	buy:      buyCode,
	pay:      fmt.Sprintf(handleCode, pay, `"TOKEN"`),
	spawn:    fmt.Sprintf(handleCode, spawn, `"child of TOKEN"`),
	runChain: fmt.Sprintf(handleCode, runChain, `"errand", prompt="chain of TOKEN"`),
}

// writeCell gives a child no children, and no wait that only a user could end.
func (m *model) writeCell(child, hasty bool) string {
	c := cell{token: fmt.Sprint(tokenPrefix, len(m.cells)), review: pick(m.random, "", store.SpeechConfirmed)}
	if m.followUps {
		if c.review != "" && m.random.IntN(4) == 0 {
			c.review = pick(m.random, store.SpeechHeld, store.SpeechRejected)
		}
		if c.call = pick(m.random, buy, buy, buy, pay, pay, "", "", "", "", ""); !child && m.random.IntN(7) == 0 {
			c.call = pick(m.random, spawn, spawn, runChain)
		}
		if hasty && m.random.IntN(2) == 0 { // Few sessions are hasty, and only their calls can outlast a cell.
			c.call = buy
		}
		if wanted := m.childHoldsWanted.Load() > 0; wanted && child {
			c.call = pay
		} else if wanted && m.random.IntN(4) == 0 {
			c.call = spawn
		}
	}
	work := func() string { return fmt.Sprintf(workCode, m.random.Float64()/20) }
	parts, trace := []string{countCode, work()}, strconv.Quote(traceFile)
	if m.witness != "" {
		parts, trace = slices.Insert(parts, 1, hostCode), fmt.Sprintf("%q + %s[-1]", m.witness+"/", cwd)
	}
	if c.call == buy && hasty {
		parts = append(parts, strings.Replace(buyCode, `post("TOKEN`, `post("TOKEN`+pick(m.random, slowMark, slowMark, stuckMark), 1))
	} else if c.call != "" {
		parts = append(parts, callCode[c.call])
	}
	if c.review != "" {
		parts = append(parts, fmt.Sprintf(speakCode, c.message()), work())
	}
	switch wait := m.random.IntN(10); {
	case wait < 2:
		parts = append(parts, fmt.Sprintf(napCode, m.random.Float64()/2))
	case wait == 2 && !child:
		parts = append(parts, sleepCode)
	case wait == 3 && m.followUps:
		parts = append(parts, pollCode)
	}
	code := strings.NewReplacer("TOKEN", c.token, "TRACE", trace).Replace(strings.Join(parts, "\n"))
	m.cells[code] = c
	return code
}
