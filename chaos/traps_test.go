package chaos

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/dormouse/dormouse/internal/job/crashpoint"
)

// anywhere stands for whichever crash point is passed next.
const anywhere crashpoint.Point = ""

// traps hears of each crash point that a worker passes, and holds the session there if somebody
// is waiting for that point.
type traps map[crashpoint.Point]chan catch

// catch is a session that is held at a crash point until it is released.
type catch struct {
	session string
	worker  int
	release func()
}

func newTraps() traps {
	t := traps{anywhere: make(chan catch)}
	for _, point := range slices.Concat(crashpoint.All, crashpoint.FollowUps) {
		t[point] = make(chan catch)
	}
	return t
}

func (t traps) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	released := make(chan struct{})
	caught := catch{session: r.FormValue("session"), release: sync.OnceFunc(func() { close(released) })}
	caught.worker, _ = strconv.Atoi(r.FormValue("worker")) // The worker wrote it with Itoa.
	select {
	case t[crashpoint.Point(r.FormValue("point"))] <- caught:
	case t[anywhere] <- caught:
	default:
		return
	}
	<-released
}

// await returns the next session to pass the point, unless ctx ends first.
func (t traps) await(ctx context.Context, point crashpoint.Point) (catch, bool) {
	select {
	case caught := <-t[point]:
		return caught, true
	case <-ctx.Done():
		return catch{}, false
	}
}
