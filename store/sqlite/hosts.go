package sqlite

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/dormouse/dormouse/store"
)

// RenewLease implements [store.Hosts]. All who share the file are on one machine, and have its clock.
func (s *Store) RenewLease(ctx context.Context, lease store.Lease) error {
	return s.write(ctx, survivesCrash, func(c *conn) error {
		now := time.Now()
		if err := c.exec(`DELETE FROM leases WHERE until < ?`, now.Add(-24*time.Hour).UnixNano()); err != nil {
			return err
		}
		return c.exec(`INSERT OR REPLACE INTO leases (host, queue, room, until) VALUES (?, ?, ?, ?)`,
			lease.Host, lease.Queue, lease.Room, now.Add(lease.Left).UnixNano())
	})
}

// Leases implements [store.Hosts].
func (s *Store) Leases(ctx context.Context) ([]store.Lease, error) {
	return read(ctx, s, func(c *conn) ([]store.Lease, error) {
		return collect(c, func(row scanner) (lease store.Lease, err error) {
			err = row.Scan(&lease.Host, &lease.Queue, &lease.Room, (*int64)(&lease.Left))
			return lease, err
		}, `SELECT host, queue, room, until - ? FROM leases ORDER BY host`, time.Now().UnixNano())
	})
}

// Identity implements [store.Hosts].
func (s *Store) Identity(ctx context.Context) (id string, _ error) {
	err := s.write(ctx, survivesPowerCut, func(c *conn) error {
		if err := c.exec(`INSERT INTO identity (only, id) VALUES (1, ?) ON CONFLICT DO NOTHING`, rand.Text()); err != nil {
			return err
		}
		return c.row(`SELECT id FROM identity`).Scan(&id)
	})
	return id, err
}
