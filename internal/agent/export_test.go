package agent

import "context"

// ReapOnce is one pass of [Agent.ReapKernels].
func (a *Agent) ReapOnce(ctx context.Context) { a.reap(ctx) }

// ForgetCosts makes the last snapshot of every session count as cheap.
func (a *Agent) ForgetCosts() {
	for _, id := range a.excused.Keys() {
		earlier, _ := a.excused.Peek(id)
		a.excused.Add(id, excuse{session: earlier.session})
	}
}
