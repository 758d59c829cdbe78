package agent

import (
	"context"
	"encoding/json"

	"github.com/dormouse/dormouse/internal/kernel"
)

// checkProgram fails while the program that has the session's tools is down. Its activity is then tried again, for as
// long as that takes.
func (s *session) checkProgram() error { return s.profile.Grant.Program.Check() }

// awaitProgram answers the call that a cell makes when a tool's program was down. Until that is back, it fails the
// attempt, and so leaves the call for the next one.
func (h *callHandler) awaitProgram(ctx context.Context, _ kernel.Call) (json.RawMessage, error) {
	latest, err := h.withLatest(ctx)
	if err != nil {
		return nil, err
	}
	return encode(nil), latest.checkProgram()
}
