package daemon

import "context"

// Await reads the engine's state again until it is as wanted, or ctx ends. The handle has the latest state either way.
func (f Folder) Await(ctx context.Context, h *Handle, wanted func(State) bool) error {
	return poll(ctx, func() (bool, error) {
		if wanted(h.State) {
			return true, nil
		}
		state, err := f.readState()
		if err == nil {
			h.State = state
		}
		return false, err
	})
}
