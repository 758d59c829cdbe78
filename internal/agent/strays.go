package agent

import (
	"context"
	"slices"

	"github.com/dormouse/dormouse/internal/kernel"
)

// A stray is a kernel that was started for a session and that the ledger never came to name: its
// worker died first, or lost a race. No cell will ever go to it.

// giveWayIfStray lets a new kernel be ended to make room if no cell has come within a minute.
// Otherwise a dead worker's strays could fill the cap, and keep their own sessions from going on.
func (s *session) giveWayIfStray(ctx context.Context, k *kernel.Kernel) error {
	if err := k.Saved(ctx, "", false); err != nil {
		return err
	}
	_, err := s.bench.Attach(ctx, k.ID())
	return err
}

// endStrays ends the strays of a session that has come to rest.
func (s *session) endStrays(ctx context.Context) error {
	kernels, err := s.bench.Kernels(s.row.ID)
	strays := slices.DeleteFunc(kernels, func(k *kernel.Kernel) bool { return k.ID() == s.row.Kernel })
	if err != nil || len(strays) == 0 || len(s.open) > 0 {
		return err
	}
	// If the session has still not moved, none of them was started for a call that is yet to run.
	row, err := s.Store.Session(ctx, s.run.Session)
	if err != nil || row.Head != s.head || row.Kernel != s.row.Kernel { // A check changes only the kernel.
		return fenced(err)
	}
	for _, stray := range strays {
		s.endStray(ctx, stray)
	}
	return nil
}

func (s *session) endStray(ctx context.Context, stray *kernel.Kernel) {
	if err := stray.Kill(context.WithoutCancel(ctx)); err != nil {
		s.Logger.Warn("an unused kernel did not end", "session", s.run.Session, "error", err)
	}
}
