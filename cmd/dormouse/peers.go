package main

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

	"github.com/dormouse/dormouse/internal/render"
	"github.com/dormouse/dormouse/store"
)

// All who share a task queue need the same store, and each other's payload keys. A worker names its
// own in the identity that it polls with, so that the others can compare. Temporal lists a dead poller
// for a while, so a difference is a warning and never a refusal.

// peerLife outlasts a worker's long poll, which takes a minute.
const peerLife = 90 * time.Second

// A peer is a worker or a command on a task queue.
type peer struct {
	name  string // PID@HOST
	store string
	keys  []string // ids, of which the first encrypts
}

func (a *cli) asPeer(ctx context.Context, s store.Hosts) (peer, error) {
	identity, err := s.Identity(ctx)
	if err != nil {
		return peer{}, fmt.Errorf("read the store's identity: %w", err)
	}
	host, _ := os.Hostname() // It is only for people to read.
	return peer{fmt.Sprintf("%d@%s", os.Getpid(), host), identity, a.settings.PayloadKeys.IDs()}, nil
}

func (p peer) identity() string {
	return fmt.Sprintf("%s store=%s keys=%s", p.name, p.store, strings.Join(p.keys, ","))
}

// parsePeer fails on the identity of a program of somebody's own, or of an older dormouse.
func parsePeer(identity string) (p peer, ok bool) {
	p.name, identity, _ = strings.Cut(identity, " store=")
	p.store, identity, ok = strings.Cut(identity, " keys=")
	p.keys = splitIDs(identity)
	return p, ok
}

func splitIDs(ids string) []string {
	return strings.FieldsFunc(ids, func(r rune) bool { return r == ',' })
}

// compareKeys says what is wrong between this process's keys and another's, or "".
func compareKeys(own, other []string) string {
	switch {
	case len(other) > 0 && !slices.Contains(own, other[0]):
		return fmt.Sprintf("encrypts with payload key %s, which this process lacks", other[0])
	case len(own) > 0 && !slices.Contains(other, own[0]):
		return fmt.Sprintf("lacks payload key %s, with which this process encrypts", own[0])
	}
	return ""
}

const keyMend = "give all the same keys, in DORMOUSE_PAYLOAD_KEY or --payload-key-file"

// differences has a sentence for the first worker with another store, and the first with other keys.
func (a *cli) differences(ctx context.Context, c client.Client, queue string, s store.Hosts) ([]string, error) {
	self, err := a.asPeer(ctx, s)
	if err != nil {
		return nil, err
	}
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
				"give all the same --store, or each store its own --task-queue", other.name, queue, a.settings.Store))
		}
		if problem := compareKeys(self.keys, other.keys); problem != "" {
			keys = cmp.Or(keys, fmt.Sprintf("worker %s on task queue %s %s: %s", other.name, queue, problem, keyMend))
		}
	}
	return slices.DeleteFunc([]string{stores, keys}, func(sentence string) bool { return sentence == "" }), nil
}

// warnOfPeers is silent if it cannot tell: credentials need not allow the question.
func (a *cli) warnOfPeers(ctx context.Context, c client.Client, s store.Hosts) {
	if a.peersChecked {
		return
	}
	a.peersChecked = true
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	differences, _ := a.differences(ctx, c, a.settings.TaskQueue, s)
	for _, difference := range differences {
		a.notef("warning: %s", difference)
	}
}

// examinePeers is the doctor's verdict on a Temporal that is otherwise well.
func (a *cli) examinePeers(ctx context.Context, c *connection, well render.Check) render.Check {
	if ids := a.settings.PayloadKeys.IDs(); len(ids) > 0 {
		well.Detail += "\npayloads are encrypted with key " + ids[0]
	}
	if a.peekStore(ctx, c) != nil {
		return well // The store's own check says what is wrong with it.
	}
	differences, err := a.differences(ctx, c.Temporal, c.TaskQueue, c.Store)
	if err != nil {
		return failed(err)
	} else if len(differences) > 0 {
		return doubted(strings.Join(differences, "\n"), fmt.Sprintf("a worker that has ended counts for up to %v more", peerLife))
	}
	return well
}
