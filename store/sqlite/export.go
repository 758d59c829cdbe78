package sqlite

import (
	"cmp"
	"context"

	"github.com/dormouse/dormouse/store/internal/transfer"
)

var _ transfer.Source = (*Store)(nil)

// Catalog is for another back end that imports this store. Its result is no part of the API.
func (s *Store) Catalog(ctx context.Context) (transfer.Catalog, error) {
	return read(ctx, s, func(c *conn) (all transfer.Catalog, _ error) {
		var errs [3]error
		all.Names, errs[0] = collect(c, scanText, `SELECT session FROM sessions UNION SELECT session FROM letter_keys UNION SELECT session FROM blobs`)
		all.Runs, errs[1] = collect(c, scanText, `SELECT id FROM runs WHERE row = 0`)
		all.Batches, errs[2] = collect(c, scanText, `SELECT DISTINCT id FROM runs WHERE row > 0`)
		return all, cmp.Or(errs[:]...)
	})
}

// Inventory is for another back end that imports this store. Its result is no part of the API.
func (s *Store) Inventory(ctx context.Context, name string) (transfer.Inventory, error) {
	return read(ctx, s, func(c *conn) (in transfer.Inventory, _ error) {
		var errs [7]error
		in.Operations, errs[0] = collect(c, func(row scanner) (o transfer.Operation, err error) {
			err = row.Scan(&o.Op, &o.After, &o.Events)
			return o, err
		}, `SELECT op, after, events FROM operations JOIN sessions USING (session) WHERE session = ? AND after >= pruned ORDER BY after, events`, name)
		in.Blobs, errs[1] = collect(c, func(row scanner) (b transfer.Blob, err error) {
			err = row.Scan(&b.Hash, &b.Staged, &b.Mark)
			return b, err
		}, `SELECT hash, staged, coalesce(mark, 0) FROM blobs LEFT JOIN blob_marks USING (session, hash) WHERE session = ?`, name)
		in.Charges, errs[2] = collect(c, func(row scanner) (charge transfer.Charge, err error) {
			err = row.Scan(&charge.Payer, asJSON{&charge.Total})
			return charge, err
		}, `SELECT payer, total FROM charges WHERE session = ? AND payer <> ? ORDER BY payer`, name, everyone)
		in.ReadKeys, errs[3] = collect(c, scanText, `SELECT key FROM letter_keys WHERE session = ?1 EXCEPT SELECT key FROM letters WHERE session = ?1`, name)
		in.Executions, errs[4] = collect(c, scanText, `SELECT id FROM executions WHERE session = ?`, name)
		in.Earlier, errs[5] = c.earlierSnapshots(name)
		errs[6] = c.row(`SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'letters'`).Scan(&in.LastMessage)
		return in, cmp.Or(errs[:]...)
	})
}
