package sqlite

import (
	"context"

	"github.com/dormouse/dormouse/store"
)

// Deliver implements [store.Inboxes].
func (s *Store) Deliver(ctx context.Context, session string, letters []store.Letter) (int64, error) {
	if len(letters) == 0 {
		return read(ctx, s, func(c *conn) (int64, error) { return c.newestUnread(session) })
	}
	var newest int64
	err := s.write(ctx, survivesPowerCut, func(c *conn) (err error) {
		if err := c.touch(session); err != nil {
			return err
		}
		for _, letter := range letters {
			if err := c.deliver(session, letter); err != nil {
				return err
			}
		}
		newest, err = c.newestUnread(session)
		return err
	})
	return newest, err
}

// Inbox implements [store.Inboxes].
func (s *Store) Inbox(ctx context.Context, session string) ([]store.Letter, error) {
	return read(ctx, s, func(c *conn) ([]store.Letter, error) {
		return collect(c, scanLetter, `SELECT seq, key, letter FROM letters WHERE session = ? ORDER BY seq`, session)
	})
}

// HasKey implements [store.Inboxes].
func (s *Store) HasKey(ctx context.Context, session, key string) (bool, error) {
	return read(ctx, s, func(c *conn) (has bool, err error) {
		err = c.row(`SELECT EXISTS (SELECT 1 FROM letter_keys WHERE session = ? AND key = ?)`, session, key).Scan(&has)
		return has, err
	})
}

// CloseKey implements [store.Inboxes].
func (s *Store) CloseKey(ctx context.Context, session, key string) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		if err := c.touch(session); err != nil {
			return err
		}
		if fresh, err := c.holdKey(session, key); fresh || err != nil {
			return err
		}
		return c.exec(`DELETE FROM letters WHERE session = ? AND key = ?`, session, key)
	})
}

func (c *conn) holdKey(session, key string) (fresh bool, _ error) {
	return c.change(`INSERT INTO letter_keys (session, key) VALUES (?, ?) ON CONFLICT DO NOTHING`, session, key)
}

func scanLetter(row scanner) (letter store.Letter, err error) {
	err = row.Scan(&letter.Seq, &letter.Key, asJSON{&letter})
	letter.At = letter.At.UTC()
	return letter, err
}

func (c *conn) deliver(session string, letter store.Letter) error {
	if fresh, err := c.holdKey(session, letter.Key); err != nil || !fresh {
		return err
	}
	return c.exec(`INSERT INTO letters (session, key, letter) VALUES (?, ?, ?)`, session, letter.Key, asJSON{letter})
}

func (c *conn) newestUnread(session string) (seq int64, err error) {
	err = c.row(`SELECT coalesce(max(seq), 0) FROM letters WHERE session = ?`, session).Scan(&seq)
	return seq, err
}

// markRead deletes the letters, whose text is in the transcript now. Their keys stay.
func (c *conn) markRead(session string, through int64) error {
	return c.exec(`DELETE FROM letters WHERE session = ? AND seq <= ?`, session, through)
}
