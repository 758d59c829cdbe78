package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync"
	"sync/atomic"
)

// A move is what the model wants of an agent. The zero move ends the agent's run.
type move struct {
	code string
	wait bool
	// text is sent as it is.
	text string
	// streaming is called when the reply's first piece has gone out, and holds up the rest.
	streaming func()
}

// smallStep is the Python of an ordinary step.
func smallStep(n int) move {
	return move{code: fmt.Sprintf("total = sum(range(%d))\nprint(total)", n)}
}

// A script picks one agent's moves. It gets the step's number, from 1, and the request's body.
type script func(step int, request []byte) move

// badge names an agent in its prompt. So the model need not parse requests, which would cost more at each step.
func badge(agent string) string { return "You are agent " + agent + "." }

var badges = regexp.MustCompile(`You are agent ([\w-]+)\.`)

// model speaks OpenAI's chat protocol, streaming or not, to many agents.
type model struct {
	*httptest.Server
	dialect dialect
	roles   sync.Map // of *role, by agent
	replies atomic.Int64
}

type role struct {
	script script
	steps  atomic.Int64
}

func startModel(d dialect) *model {
	m := &model{dialect: d}
	m.Server = httptest.NewServer(http.HandlerFunc(m.answer))
	return m
}

func (m *model) baseURL() string { return m.URL + "/v1" }

func (m *model) Close() error {
	m.CloseClientConnections()
	return m.Config.Close()
}

func (m *model) cast(agent string, s script) { m.roles.Store(agent, &role{script: s}) }

// next is the agent's next move.
func (m *model) next(agent string, request []byte) move {
	found, ok := m.roles.Load(agent)
	if !ok {
		return move{}
	}
	r := found.(*role)
	return r.script(int(r.steps.Add(1)), request)
}

func (m *model) answer(w http.ResponseWriter, r *http.Request) {
	var body bytes.Buffer
	body.Grow(int(r.ContentLength) + bytes.MinRead)
	_, err := body.ReadFrom(r.Body)
	request := body.Bytes()
	agent := badges.FindSubmatch(request)
	if err != nil || agent == nil {
		http.Error(w, "the request names no agent", http.StatusBadRequest)
		return
	}
	next := move{text: badge(string(agent[1])) + " It has added up numbers."}
	if !bytes.Contains(request, []byte(summaryRequest)) {
		next = m.next(string(agent[1]), request)
	}
	id := fmt.Sprint("reply_", m.replies.Add(1))
	message, reason := m.dialect(next).wire(id)
	reply := func(kind string, choice object) object {
		choice["index"] = 0
		return object{"id": id, "object": kind, "created": 1, "model": "instant", "choices": []object{choice}}
	}
	usage := object{"prompt_tokens": len(request) / 4, "completion_tokens": 10, "total_tokens": len(request)/4 + 10}

	if !bytes.Contains(request, []byte(`"stream":true`)) {
		whole := reply("chat.completion", object{"message": message, "finish_reason": reason})
		whole["usage"] = usage
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, encode(whole))
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = fmt.Fprintf(w, "data: %s\n\n", encode(reply("chat.completion.chunk", object{"delta": message})))
	if next.streaming != nil {
		_ = http.NewResponseController(w).Flush()
		next.streaming()
	}
	last := reply("chat.completion.chunk", object{"delta": object{}, "finish_reason": reason})
	last["usage"] = usage
	_, _ = fmt.Fprintf(w, "data: %s\n\ndata: [DONE]\n\n", encode(last))
}

type object = map[string]any

func encode(value object) string {
	data, _ := json.Marshal(value) // It holds only strings and numbers.
	return string(data)
}
