package sqlite

import "context"

// TrimRows implements [store.RowTrimmer].
func (s *Store) TrimRows(ctx context.Context, id string, keep int) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		if err := c.exec(`DELETE FROM runs WHERE id = ? AND row > ?`, id, max(keep, 0)); err != nil {
			return err
		}
		return c.exec(`DELETE FROM run_bodies WHERE id = ? AND row > ?`, id, max(keep, 0))
	})
}
