package sqlite

import (
	"context"
	"strings"

	"github.com/dormouse/dormouse/store"
)

// Deliver implements [store.Inboxes].
func (s *Store) Deliver(ctx context.Context, session string, messages []store.InboxMessage) (int64, error) {
	if len(messages) == 0 {
		return read(ctx, s, func(c *conn) (int64, error) { return c.newestUnread(session) })
	}
	var newest int64
	err := s.write(ctx, survivesPowerCut, func(c *conn) (err error) {
		if err := c.touch(session); err != nil {
			return err
		}
		for _, message := range messages {
			if err := c.deliver(session, message); err != nil {
				return err
			}
		}
		newest, err = c.newestUnread(session)
		return err
	})
	return newest, err
}

// Inbox implements [store.Inboxes].
func (s *Store) Inbox(ctx context.Context, session string) ([]store.InboxMessage, error) {
	return read(ctx, s, func(c *conn) ([]store.InboxMessage, error) {
		return collect(c, scanMessage, `SELECT seq, key, letter FROM letters WHERE session = ? ORDER BY seq`, session)
	})
}

// HasKey implements [store.Inboxes].
func (s *Store) HasKey(ctx context.Context, session, key string) (bool, error) {
	return read(ctx, s, func(c *conn) (has bool, err error) {
		err = c.row(`SELECT EXISTS (SELECT 1 FROM letter_keys WHERE session = ? AND key = ?)`, session, key).Scan(&has)
		return has, err
	})
}

// FindKey implements [store.Inboxes].
func (s *Store) FindKey(ctx context.Context, session, prefix string) (string, error) {
	return read(ctx, s, func(c *conn) (string, error) {
		next, err := collect(c, scanText, `SELECT key FROM letter_keys WHERE session = ? AND key >= ? ORDER BY key LIMIT 1`, session, prefix)
		if len(next) == 0 || !strings.HasPrefix(next[0], prefix) {
			return "", err
		}
		return next[0], nil
	})
}

// CloseKey implements [store.Inboxes].
func (s *Store) CloseKey(ctx context.Context, session, key string) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		if err := c.touch(session); err != nil {
			return err
		}
		if fresh, err := c.addKey(session, key); fresh || err != nil {
			return err
		}
		return c.exec(`DELETE FROM letters WHERE session = ? AND key = ?`, session, key)
	})
}

func (c *conn) addKey(session, key string) (fresh bool, _ error) {
	return c.change(`INSERT INTO letter_keys (session, key) VALUES (?, ?) ON CONFLICT DO NOTHING`, session, key)
}

func scanMessage(row scanner) (message store.InboxMessage, err error) {
	err = row.Scan(&message.Seq, &message.Key, asJSON{&message})
	message.At = message.At.UTC()
	return message, err
}

func (c *conn) deliver(session string, message store.InboxMessage) error {
	if fresh, err := c.addKey(session, message.Key); err != nil || !fresh {
		return err
	}
	return c.exec(`INSERT INTO letters (session, key, letter) VALUES (?, ?, ?)`, session, message.Key, asJSON{message})
}

func (c *conn) newestUnread(session string) (seq int64, err error) {
	err = c.row(`SELECT coalesce(max(seq), 0) FROM letters WHERE session = ?`, session).Scan(&seq)
	return seq, err
}

// markRead deletes the messages, whose text is in the transcript now. Their keys stay.
func (c *conn) markRead(session string, through int64) error {
	return c.exec(`DELETE FROM letters WHERE session = ? AND seq <= ?`, session, through)
}
