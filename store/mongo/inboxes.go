package mongo

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/store"
)

// messagesAtOnce is how many messages are delivered in one step. So many fit in a root.
const messagesAtOnce = 512

// Deliver implements [store.Inboxes]. A crash may leave the first few hundred of more messages delivered.
func (s *Store) Deliver(ctx context.Context, session string, messages []store.InboxMessage) (newest int64, err error) {
	if len(messages) == 0 {
		return read(ctx, s, session, func(v *view) (int64, error) { return v.newestUnread(), nil })
	}
	for some := range slices.Chunk(messages, messagesAtOnce) {
		newest, err = write(ctx, s, s.sessions, session, func(v *view) (int64, error) {
			for _, message := range some {
				if err := v.deliver(message); err != nil {
					return 0, err
				}
			}
			return v.newestUnread(), nil
		})
		if err != nil {
			return 0, err
		}
	}
	return newest, nil
}

// Inbox implements [store.Inboxes].
func (s *Store) Inbox(ctx context.Context, session string) ([]store.InboxMessage, error) {
	return read(ctx, s, session, func(v *view) (messages []store.InboxMessage, _ error) {
		entries, err := v.span(v.Inbox, v.ReadThrough, math.MaxInt64)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if slices.Contains(v.Withdrawn, positions{e.After, e.Last}) {
				continue
			}
			message := store.InboxMessage{Seq: e.Last, Key: e.Key}
			if err := v.get(e.Body, &message); err != nil {
				return nil, err
			}
			message.At = message.At.UTC()
			messages = append(messages, message)
		}
		return messages, nil
	})
}

// HasKey implements [store.Inboxes].
func (s *Store) HasKey(ctx context.Context, session, key string) (bool, error) {
	return read(ctx, s, session, func(v *view) (bool, error) {
		held, err := v.keyed(v.Inbox, key)
		return held != nil, err
	})
}

// FindKey implements [store.Inboxes].
func (s *Store) FindKey(ctx context.Context, session, prefix string) (string, error) {
	return read(ctx, s, session, func(v *view) (string, error) {
		for _, e := range v.Tail {
			if e.Group == v.Inbox.Group && strings.HasPrefix(e.Key, prefix) {
				return e.Key, nil
			}
		}
		if !v.Inbox.Outside {
			return "", nil
		}
		filter := bson.M{"space": v.Space, "group": v.Inbox.Group, "key": bson.M{"$gte": prefix}, "last": bson.M{"$lte": v.Inbox.Last}}
		for next, err := range find[entry](ctx, s.entries, filter, sorted("key").SetHint("dormouse_key").SetLimit(1)) {
			if err != nil || strings.HasPrefix(next.Key, prefix) {
				return next.Key, err
			}
		}
		return "", nil
	})
}

// CloseKey implements [store.Inboxes].
func (s *Store) CloseKey(ctx context.Context, session, key string) error {
	_, err := write(ctx, s, s.sessions, session, func(v *view) (none struct{}, _ error) {
		switch held, err := v.keyed(v.Inbox, key); {
		case err != nil:
			return none, err
		case held == nil:
			v.push(&v.Inbox, key, 0, value{})
		case held.Last > max(held.After, v.ReadThrough) && !slices.Contains(v.Withdrawn, positions{held.After, held.Last}):
			v.Withdrawn = append(v.Withdrawn, positions{held.After, held.Last})
			slices.SortFunc(v.Withdrawn, func(a, b positions) int { return cmp.Compare(a.Last, b.Last) })
		}
		return none, nil
	})
	return err
}

// positions are an entry's.
type positions struct {
	After int64 `bson:"after"`
	Last  int64 `bson:"last"`
}

func (v *view) deliver(message store.InboxMessage) error {
	if held, err := v.keyed(v.Inbox, message.Key); held != nil || err != nil {
		return err
	}
	var body value
	err := v.set(&body, message)
	v.push(&v.Inbox, message.Key, 1, body)
	return err
}

func (v *view) newestUnread() int64 {
	newest := v.Inbox.Last
	for _, withdrawn := range slices.Backward(v.Withdrawn) {
		if withdrawn.Last == newest {
			newest = withdrawn.After
		}
	}
	if newest > v.ReadThrough {
		return newest
	}
	return 0
}

// markRead lets go of the messages' text, which is in the transcript now. Their keys stay, and so does
// a short text that has been filed.
func (v *view) markRead(through int64) error {
	messages, err := v.span(v.Inbox, v.ReadThrough, max(through, 0)-v.ReadThrough)
	for _, e := range messages {
		if e.Last > through { // An imported message stands for the unused numbers before its own too.
			break
		}
		v.drop(e.Body)
		v.ReadThrough = e.Last
	}
	v.Withdrawn = slices.DeleteFunc(v.Withdrawn, func(p positions) bool { return p.Last <= v.ReadThrough })
	for i, e := range v.Tail {
		if e.Group == v.Inbox.Group && e.Last <= v.ReadThrough {
			v.Tail[i].Body = value{}
		}
	}
	return err
}
