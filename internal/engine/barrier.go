package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"go.temporal.io/api/serviceerror"
	"google.golang.org/grpc"
)

// errDisk is a failed sync. It is final: the system may have dropped the pages, and would report the next one as good.
var errDisk = errors.New("check its disk, and start again")

// A barrier delays each of the server's replies until all that was committed before it is on disk.
//
// SQLite could sync at each commit, but Temporal commits several times for one reply, and has a single
// connection, which would stand idle meanwhile. Here all the replies that wait share one sync. The log
// is written in order, so a power cut takes only commits that nobody outside the server has heard of.
type barrier struct {
	// sync puts the database's log on disk.
	sync func() error

	begun   atomic.Uint64 // how many syncs have begun
	syncing sync.Mutex
	failure error // that of the last sync
}

// wait returns once a sync that began after the call has ended.
func (b *barrier) wait() error {
	before := b.begun.Load()
	b.syncing.Lock()
	defer b.syncing.Unlock()
	if b.begun.CompareAndSwap(before, before+1) && !errors.Is(b.failure, errDisk) {
		b.failure = b.sync()
	}
	return b.failure
}

// intercept delays errors too, since one such as "already started" also tells of a commit.
func (b *barrier) intercept(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	reply, err := handle(ctx, request)
	if err := b.wait(); err != nil {
		return nil, serviceerror.NewUnavailable(err.Error())
	}
	return reply, err
}

// syncLog syncs a database's write-ahead log. An [errDisk] goes to fail as well.
//
// It opens the file anew each time, because SQLite may replace it. Closing a file drops the process's locks
// on it, but SQLite has none on this one.
func syncLog(database string, fail func(error)) error {
	log, err := os.OpenFile(database+"-wal", os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // SQLite syncs the database before it removes the log.
	} else if err != nil {
		return err
	}
	defer log.Close()
	err = syncData(log)
	if err != nil {
		err = fmt.Errorf("sync %s: %w: %w", log.Name(), err, errDisk)
		fail(err)
	}
	return err
}
