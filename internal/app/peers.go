package app

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/store"
)

// All processes that share a task queue need the same store, and each other's payload keys. A worker names
// its own in the identity that it polls with, so that the others can compare. Temporal lists a dead poller
// for a while, so a difference is a warning and never a refusal. The comparison misses a worker built with the
// Go library, two workers that start at the same moment, and a copy of a store, which has the original's identity.

// peerLife is how long after its last poll a worker counts as alive. It outlasts a long poll, which takes a minute.
const peerLife = 90 * time.Second

const keyAdvice = "give all the same keys, in DORMOUSE_PAYLOAD_KEY or --payload-key-file"

// A peer is a worker or a command on a task queue.
type peer struct {
	name  string // PID@HOST
	store string
	keys  []string // ids, of which the first encrypts
}

// self is this process as a peer.
func (a *App) self(ctx context.Context, s store.Hosts) (peer, error) {
	identity, err := s.Identity(ctx)
	if err != nil {
		return peer{}, fmt.Errorf("read the store's identity: %w", err)
	}
	host, _ := os.Hostname() // It is only for people to read.
	return peer{fmt.Sprintf("%d@%s", os.Getpid(), host), identity, a.Settings.PayloadKeys.IDs()}, nil
}

func (p peer) identity() string {
	return fmt.Sprintf("%s store=%s keys=%s", p.name, p.store, strings.Join(p.keys, ","))
}

// parsePeer fails on the identity of a user's own Go program.
func parsePeer(identity string) (peer, bool) {
	name, rest, _ := strings.Cut(identity, " store=")
	storeID, keys, ok := strings.Cut(rest, " keys=")
	return peer{name, storeID, splitIDs(keys)}, ok
}

func splitIDs(ids string) []string {
	return strings.FieldsFunc(ids, func(r rune) bool { return r == ',' })
}

// compareKeys says what is wrong between this process's keys and another's, or returns "".
func compareKeys(own, other []string) string {
	switch {
	case len(other) > 0 && !slices.Contains(own, other[0]):
		return fmt.Sprintf("encrypts with payload key %s, which this process lacks", other[0])
	case len(own) > 0 && !slices.Contains(other, own[0]):
		return fmt.Sprintf("lacks payload key %s, with which this process encrypts", own[0])
	}
	return ""
}

// peerDifferences returns a sentence on the first worker with another store, and one on the first with other keys.
func (a *App) peerDifferences(ctx context.Context, c client.Client, s store.Hosts) ([]string, error) {
	self, err := a.self(ctx, s)
	if err != nil {
		return nil, err
	}
	queue := a.Settings.TaskQueue
	description, err := c.DescribeTaskQueue(ctx, queue, enums.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return nil, fmt.Errorf("look up task queue %q: %w", queue, err)
	}
	var stores, keys string
	for _, poller := range description.GetPollers() {
		other, ok := parsePeer(poller.GetIdentity())
		if !ok || other.name == self.name || time.Since(poller.GetLastAccessTime().AsTime()) > peerLife {
			continue
		}
		if other.store != self.store {
			stores = cmp.Or(stores, fmt.Sprintf("worker %s on task queue %s has another store than %s, so each misses the other's sessions: "+
				"give all the same --store, or each store its own --task-queue", other.name, queue, a.Settings.Store))
		}
		if problem := compareKeys(self.keys, other.keys); problem != "" {
			keys = cmp.Or(keys, fmt.Sprintf("worker %s on task queue %s %s: %s", other.name, queue, problem, keyAdvice))
		}
	}
	return slices.DeleteFunc([]string{stores, keys}, func(sentence string) bool { return sentence == "" }), nil
}

// warnOfPeers is silent if it cannot tell, since the credentials need not allow the question.
func (a *App) warnOfPeers(ctx context.Context, c client.Client, s store.Hosts) {
	if a.peersChecked {
		return
	}
	a.peersChecked = true
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	differences, _ := a.peerDifferences(ctx, c, s)
	for _, difference := range differences {
		a.Warnf("%s", difference)
	}
}
