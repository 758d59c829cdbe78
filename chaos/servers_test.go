package chaos

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/dormouse/dormouse/delivery"
)

const (
	// pollsUntilReady is how often a condition must ask the shop before it is met.
	pollsUntilReady = 2
	// editMark is what an approver adds to a message or to a call's path.
	editMark = "-edited"
	// A call whose path has slowMark outlasts a hasty cell. With stuckMark it outlasts the wait for it too.
	slowMark, stuckMark = "-slow", "-stuck"
)

// shop is the server behind the tools. The path of each request is its cell's token.
type shop struct {
	mu     sync.Mutex
	orders map[string][]order
	polls  map[string]int
}

// order is a call with an effect, which has happened.
type order struct {
	at     time.Time
	edited bool
}

func newShop() *shop { return &shop{orders: map[string][]order{}, polls: map[string]int{}} }

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token, edited := strings.CutSuffix(strings.TrimPrefix(r.URL.Path, "/"), editMark)
	for mark, delay := range map[string]time.Duration{slowMark: hastyBudget, stuckMark: hastyBudget + 4*time.Second} {
		if plain, marked := strings.CutSuffix(token, mark); marked {
			token = plain
			defer time.Sleep(delay)
		}
	}
	if r.Method == http.MethodPost {
		defer time.Sleep(20 * time.Millisecond) // So that a strike can fall between the effect and the answer.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Method == http.MethodPost {
		s.orders[token] = append(s.orders[token], order{time.Now(), edited})
	} else if s.polls[token]++; s.polls[token] >= pollsUntilReady {
		_, _ = io.WriteString(w, token) // The worker may have been killed.
	}
}

// receiver is the webhook. It refuses one post in ten.
type receiver struct {
	mu     sync.Mutex
	random *rand.Rand
	// posts holds each session's, in order of arrival.
	posts map[string][]post
}

// post is one attempt at a delivery.
type post struct {
	announcement
	id, body string
	taken    bool
}

// announcement is what a delivery tells of.
type announcement struct {
	event string
	// about is the id of the speech or the hold.
	about string
	// said is empty but for speech.
	said string
}

func newReceiver() *receiver {
	return &receiver{random: random("receiver"), posts: map[string][]post{}}
}

func (rc *receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		w.WriteHeader(http.StatusBadRequest) // Its sender was killed.
		return
	}
	var payload struct {
		Type string
		Data struct{ ID, Session, Text string }
	}
	if json.Unmarshal(body, &payload) != nil {
		w.WriteHeader(http.StatusGone) // It is not tried again, so the checker finds it lost.
		return
	}
	p := post{announcement: announcement{event: payload.Type, about: payload.Data.ID}, id: r.Header.Get("Webhook-Id"), body: string(body)}
	if p.event == delivery.EventSpeech {
		p.said = payload.Data.Text
	}

	rc.mu.Lock()
	defer rc.mu.Unlock()
	if p.taken = rc.random.IntN(10) > 0; !p.taken {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	rc.posts[payload.Data.Session] = append(rc.posts[payload.Data.Session], p)
}
