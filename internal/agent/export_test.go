package agent

import "context"

// ReapOnce is one pass of [Agent.ReapKernels].
func (a *Agent) ReapOnce(ctx context.Context) error { return a.reapKernels(ctx) }

// ForgetCosts makes the last snapshot of every session count as quick.
func (a *Agent) ForgetCosts() {
	for _, id := range a.savePauses.Keys() {
		pause, _ := a.savePauses.Peek(id)
		a.savePauses.Add(id, savePause{session: pause.session})
	}
}
