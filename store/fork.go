package store

import (
	"strings"

	"github.com/dormouse/dormouse/api"
)

// ForkOwner starts the Owner of a fork, from when it is begun until its first turn.
const ForkOwner = "fork:"

// HalfForked reports whether the session is a fork that is still being copied, or whose copying was
// cut short. It lacks events, so no turn may claim it.
func (s Session) HalfForked() bool {
	return strings.HasPrefix(s.Owner, ForkOwner) && (s.Status == api.StatusRunning || s.Status == api.StatusFailed)
}
