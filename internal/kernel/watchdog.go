package kernel

import (
	"context"
	"errors"
	"os"
	"time"
)

// answerPatience is how long a supervisor may leave a ping unanswered. It runs no cell's code, so
// only one that is stopped or stuck takes that long.
const answerPatience = 10 * time.Second

// watch kills the kernel if it stops answering before stop is called, which ends any exchange with
// it. An exchange that is quick costs only a timer.
func (k *Kernel) watch(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(time.Second, func() {
		// Twice, since the first deadline may have passed while this process was the one stopped.
		for misses := 0; misses < 2; {
			if misses++; !k.silent(ctx) {
				misses = 0
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Second):
			}
		}
		if err := k.Kill(context.WithoutCancel(ctx)); err != nil {
			k.bench.config.Logger.WarnContext(ctx, "kernel does not answer", "kernel", k.id, "error", err)
		}
	})
	return func() {
		timer.Stop()
		cancel()
	}
}

// silent reports whether the supervisor takes a ping and gives no answer.
func (k *Kernel) silent(ctx context.Context) bool {
	c, err := dial(ctx, k.folder.socket())
	if err != nil {
		return false
	}
	defer c.close()
	defer context.AfterFunc(ctx, c.close)()
	if c.socket.SetDeadline(time.Now().Add(answerPatience)) != nil || c.send(request{Op: "ping"}) != nil {
		return false
	}
	_, err = c.receive()
	return errors.Is(err, os.ErrDeadlineExceeded)
}
