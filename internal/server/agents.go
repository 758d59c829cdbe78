package server

import (
	"context"
	"errors"
	"net/http"

	"github.com/coder/websocket"

	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/tools/mcp"
)

// maxMessageBytes bounds one message of a program's. It is far above the limit on a tool's result, so that a result
// which is too large fails alone, and does not end the connection.
const maxMessageBytes = 64 << 20

// ErrAgentTaken means that the config file has a profile of that name.
var ErrAgentTaken = errors.New("the config file has a profile of that name")

// Agents are a worker's profiles: the config file's, and those that programs define.
type Agents interface {
	List(ctx context.Context) ([]Agent, error)
	// Define stores a program's agent. Some of its keys need the token of the data folder's owner.
	Define(ctx context.Context, agent store.Agent, ownerToken string) error
	Remove(ctx context.Context, name string) error
	// Serve has an agent's functions called in the program that accept connects to, until that is gone or ctx ends. It
	// does not call accept if it has no such agent.
	Serve(ctx context.Context, name string, accept func() (mcp.Messages, error)) error
}

// Agent is a profile, as it is listed.
type Agent struct {
	Name  string `json:"name"`
	Model string `json:"model,omitempty"`
	// Source is "config" or "program".
	Source string `json:"source"`
	// Functions names those that a program has given it, and Connected says that the program is connected to this worker.
	Functions []string `json:"functions,omitempty"`
	Connected bool     `json:"connected"`
}

const ownerHeader = "Dormouse-Owner"

func (h *Handler) getAgents(w http.ResponseWriter, r *http.Request) error {
	return answerList(w, r, func(page store.Page) ([]Agent, string, error) {
		all, err := h.agents.List(r.Context())
		agents, next := pageOf(all, page, func(agent Agent) string { return agent.Name })
		return agents, next, err
	})
}

func (h *Handler) putAgent(w http.ResponseWriter, r *http.Request) error {
	agent := store.Agent{Name: r.PathValue("agent")}
	if err := readJSON(r, &agent.Definition); err != nil {
		return err
	}
	err := h.agents.Define(r.Context(), agent, r.Header.Get(ownerHeader))
	if errors.Is(err, ErrAgentTaken) {
		return refuse(http.StatusConflict, "agent %q: %w: give the agent another name", agent.Name, err)
	} else if err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (h *Handler) deleteAgent(w http.ResponseWriter, r *http.Request) error {
	if err := h.agents.Remove(r.Context(), r.PathValue("agent")); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// connectProgram makes the request a WebSocket, on which a program answers calls of its agent's functions.
func (h *Handler) connectProgram(w http.ResponseWriter, r *http.Request) error {
	if r.Header.Get("Upgrade") == "" {
		return badRequest("this route is a WebSocket: connect to it with a WebSocket client, and have a proxy pass the header Upgrade on")
	}
	answered := false
	err := h.agents.Serve(r.Context(), r.PathValue("agent"), func() (mcp.Messages, error) {
		answered = true
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return nil, err
		}
		conn.SetReadLimit(maxMessageBytes)
		return socket{conn}, nil
	})
	if !answered {
		return err
	}
	if err != nil && r.Context().Err() == nil {
		h.logger.Warn("a program could not connect", "agent", r.PathValue("agent"), "error", err)
	}
	return nil
}

// A socket uses no caller's context, as the library closes the whole connection when one ends.
type socket struct{ conn *websocket.Conn }

func (s socket) Read() ([]byte, error) {
	_, message, err := s.conn.Read(context.Background())
	return message, err
}

func (s socket) Write(message []byte) error {
	return s.conn.Write(context.Background(), websocket.MessageText, message)
}

func (s socket) Close() error { return s.conn.CloseNow() }
