package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

// exitTimeout is how long a supervisor that has hung up, or was asked to, may take to exit.
const exitTimeout = 3 * time.Second

// A Kernel is a handle on one Python namespace and the processes that hold it. It is safe for
// concurrent use. Cells run one at a time: a second one waits for the first to end.
type Kernel struct {
	id     string
	bench  *Workbench
	folder folder

	// idle is the connection of the last exchange. Reusing it saves a dial, and keeps an Ack
	// ahead of whatever its caller asks next.
	idle atomic.Pointer[conn]

	// used is when this process last started or attached it, in Unix nanoseconds.
	used atomic.Int64

	// installed is closed when the install of cloudpickle ends. It is nil if the kernel needed none.
	installed atomic.Pointer[chan struct{}]
	limits    snapshotLimits
}

// ID names the kernel for Workbench.Attach.
func (k *Kernel) ID() string { return k.id }

// Run returns the cell's outcome, and runs the cell only if this kernel has never seen its ID. If
// the cell is running, Run waits for it, and the handler gets the call that is unanswered, if there is one.
// If it has ended, Run returns the kept outcome, or ErrSpent after Ack.
//
// When ctx is done, Run detaches: it returns ctx's error and the cell runs on. A kernel that dies
// is not an error but an outcome, Unknown.
func (k *Kernel) Run(ctx context.Context, cell Cell, handler CallHandler) (Outcome, error) {
	if len(cell.Code) > maxCode {
		why := fmt.Sprintf("the code is %d bytes, and the limit is %d: split it into smaller cells", len(cell.Code), maxCode)
		return Outcome{Status: NotStarted, Why: why}, nil
	}
	budget := cmp.Or(cell.Budget, defaultBudget)
	run := request{Op: "run", Cell: cell.ID, Code: cell.Code, Budget: budget.Seconds()}
	run.Packages = cellPackages{k.Environment(), cell.InstallAdvice}
	run.JobLimit = k.bench.config.MaxJobTime.Seconds()
	if !cell.StartBy.IsZero() {
		run.StartBy = float64(time.Now().Add(time.Until(cell.StartBy)).UnixMicro()) / 1e6 // The wall clock may have been set since.
	}
	return k.outcome(ctx, run, handler)
}

// Check calls the condition that afterCell gave to runtime.wait, as a cell with this ID, and sets the
// outcome's Met. The error is ErrMovedOn if a later cell has run. The status is Raised if there is no
// condition, or if it did not survive a snapshot. A check cannot speak, wait, finish or start a child.
//
// All that holds for Run holds for Check, with three exceptions. A check that every caller has detached
// from is interrupted. A kernel remembers only its last 1,000 checks, so an older ID runs again. And a
// kernel that was saved waits only a minute for a snapshot of the check.
func (k *Kernel) Check(ctx context.Context, id, afterCell string, budget time.Duration, handler CallHandler) (Outcome, error) {
	return k.outcome(ctx, checkRequest(id, afterCell, budget), handler)
}

func checkRequest(id, afterCell string, budget time.Duration) request {
	return request{Op: "run", Cell: id, Check: true, After: afterCell, Budget: cmp.Or(budget, defaultBudget).Seconds()}
}

// Interrupt stops a cell and returns its outcome: Interrupted, or Unknown if the kernel had to be
// killed, or the real outcome if the cell had already ended. A cell that the kernel has never seen
// is NotStarted, now and for every later Run. The handler answers the calls that clean-up code makes.
func (k *Kernel) Interrupt(ctx context.Context, cellID string, handler CallHandler) (Outcome, error) {
	return k.outcome(ctx, request{Op: "interrupt", Cell: cellID}, handler)
}

// Ack tells the kernel that a cell's outcome is recorded, so that it need not keep it. Ack does not
// wait for a reply, and a kernel that is gone needs none.
func (k *Kernel) Ack(ctx context.Context, cellID string) error {
	return k.tell(ctx, request{Op: "ack", Cell: cellID})
}

// Kill ends the kernel and every process that its cells started, and returns once they have ended.
// A cell that was running is Unknown.
func (k *Kernel) Kill(ctx context.Context) error {
	if err := k.kill(ctx); err != nil {
		return fmt.Errorf("kill kernel %s: %w", k.id, err)
	}
	return nil
}

func (k *Kernel) kill(ctx context.Context) error {
	// Ask first, because only the supervisor can find the children that left their process group.
	// Whether the request arrived does not matter: the lock tells what came of it.
	if c, err := dial(ctx, k.folder.socket()); err == nil {
		defer c.close()
		_ = c.send(request{Op: "kill"})
	}
	err := k.folder.awaitExit(ctx)
	if stuck, ok := errors.AsType[*stillAliveError](err); ok && stuck.pid > 0 {
		k.bench.config.Logger.WarnContext(ctx, "kernel ignored the request to end", "kernel", k.id, "pid", stuck.pid)
		_ = syscall.Kill(stuck.pid, syscall.SIGKILL) // it may just have exited
		err = k.folder.awaitExit(ctx)
	}
	if err != nil {
		return err
	}
	return k.cleanUp(ctx)
}

// cleanUp removes the folder of a kernel that has ended. A supervisor that was killed could not do so itself.
func (k *Kernel) cleanUp(ctx context.Context) error {
	k.bench.config.Logger.DebugContext(ctx, "kernel ended", "kernel", k.id)
	k.bench.forget(k)
	return os.RemoveAll(string(k.folder))
}

// tell sends a request that has no reply. A kernel that is gone needs none.
func (k *Kernel) tell(ctx context.Context, req request) error {
	err := k.exchange(ctx, func(c *conn) error { return c.send(req) })
	if err != nil && !errors.Is(err, ErrGone) {
		return fmt.Errorf("tell kernel %s %q: %w", k.id, req.Op, err)
	}
	return nil
}

// confirm sends a request whose only reply is whether the kernel lives.
func (k *Kernel) confirm(ctx context.Context, req request) error {
	return k.exchange(ctx, func(c *conn) error {
		r, err := c.call(req, "alive")
		if r.NeedsPickler {
			k.installPickler()
		}
		return err
	})
}

// outcome sends a request about a cell, and serves the cell's calls until its outcome comes.
func (k *Kernel) outcome(ctx context.Context, req request, handler CallHandler) (Outcome, error) {
	if req.Cell == "" {
		return Outcome{}, errors.New("the cell has no ID")
	}
	var outcome Outcome
	err := k.exchange(ctx, func(c *conn) error {
		if err := c.send(req); err != nil {
			return err
		}
		r, err := c.receive()
		for err == nil && r.Op == "call" {
			r, err = serve(ctx, c, handler, req.Cell, r.Call)
		}
		switch {
		case err != nil:
			return err
		case r.Op != "outcome":
			return r.asError()
		}
		outcome = r.Outcome.decode()
		return nil
	})
	if gone, ok := errors.AsType[*goneError](err); ok {
		return Outcome{Status: Unknown, Why: gone.why}, nil
	}
	return outcome, err
}

// serve answers a call, and returns the kernel's next reply. If that comes first, the cell has stopped waiting.
func serve(ctx context.Context, c *conn, handler CallHandler, cellID string, call Call) (reply, error) {
	var (
		next    reply
		readErr error
		movedOn context.CancelFunc
	)
	call.awaited, movedOn = context.WithCancel(context.Background())
	go func() {
		defer movedOn()
		next, readErr = c.receive()
	}()
	answer, err := answerTo(ctx, handler, cellID, call)
	if err == nil && call.awaited.Err() == nil {
		err = c.send(answer)
	}
	if err != nil && !errors.Is(err, errHungUp) { // If the kernel died meanwhile, the read has its last reply.
		return reply{}, err // The exchange closes the connection, which ends the read.
	}
	<-call.awaited.Done()
	return next, readErr
}

// answerTo has the handler answer a call.
func answerTo(ctx context.Context, handler CallHandler, cellID string, call Call) (request, error) {
	answer := request{Op: "answer", Cell: cellID, Seq: call.Seq}
	result, err := handler(ctx, call)
	if refusal, ok := errors.AsType[*CallError](err); ok {
		answer.Error = &refusal.Message
		return answer, nil
	}
	answer.JSON = string(result)
	return answer, err
}

// exchange gives talk a connection of its own. To detach is to close that connection, so nothing
// of an abandoned exchange can reach the next one.
func (k *Kernel) exchange(ctx context.Context, talk func(*conn) error) error {
	if err := k.detached(ctx); err != nil {
		return err
	}
	c := k.idle.Swap(nil)
	if c == nil {
		var err error
		c, err = dial(ctx, k.folder.socket())
		if err != nil {
			return k.diagnose(ctx, err)
		}
	}

	stopCaller := context.AfterFunc(ctx, c.close)
	stopBench := context.AfterFunc(k.bench.closed, c.close)
	stopWatching := k.watch(ctx)
	err := talk(c)
	stopWatching()
	keptByCaller, keptByBench := stopCaller(), stopBench()
	if err != nil || !keptByCaller || !keptByBench || !k.idle.CompareAndSwap(nil, c) {
		c.close()
	}
	if k.bench.retired.Load() {
		k.closeIdle()
	}
	if errors.Is(err, errHungUp) {
		return k.diagnose(ctx, err)
	}
	return err
}

// diagnose explains a lost connection. That alone does not prove the kernel gone; its lock does.
func (k *Kernel) diagnose(ctx context.Context, lost error) error {
	if err := k.detached(ctx); err != nil {
		return err
	}
	if err := k.folder.awaitExit(ctx); err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("%w (%w)", lost, err))
	}
	if err := k.cleanUp(ctx); err != nil {
		k.bench.config.Logger.WarnContext(ctx, "kernel's folder was not removed", "kernel", k.id, "error", err)
	}
	return &goneError{why: "the kernel's process ended"}
}

// detached returns the reason to stop talking to the kernel, if there is one.
func (k *Kernel) detached(ctx context.Context) error {
	if k.bench.closed.Err() != nil {
		return errClosed
	}
	return ctx.Err()
}

// closeIdle closes the idle connection, if there is one.
func (k *Kernel) closeIdle() {
	if c := k.idle.Swap(nil); c != nil {
		c.close()
	}
}

// A goneError is ErrGone with its cause.
type goneError struct {
	why string
}

func (e *goneError) Error() string { return ErrGone.Error() + ": " + e.why }
func (e *goneError) Unwrap() error { return ErrGone }

// pingTimeout is how long a supervisor may leave a ping unanswered. It runs no cell's code, so
// only one that is stopped or stuck takes that long.
const pingTimeout = 10 * time.Second

// watch kills the kernel if it stops answering before stop is called, which ends any exchange with
// it. An exchange that is quick costs only a timer.
func (k *Kernel) watch(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(time.Second, func() {
		// Twice, since the first deadline may have passed while this process was the one stopped.
		for misses := 0; misses < 2; {
			if k.ignoresPing(ctx) {
				misses++
			} else {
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

// ignoresPing reports whether the supervisor takes a ping and gives no answer.
func (k *Kernel) ignoresPing(ctx context.Context) bool {
	c, err := dial(ctx, k.folder.socket())
	if err != nil {
		return false
	}
	defer c.close()
	defer context.AfterFunc(ctx, c.close)()
	if c.socket.SetDeadline(time.Now().Add(pingTimeout)) != nil || c.send(request{Op: "ping"}) != nil {
		return false
	}
	_, err = c.receive()
	return errors.Is(err, os.ErrDeadlineExceeded)
}
