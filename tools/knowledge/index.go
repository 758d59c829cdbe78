package knowledge

import (
	"context"
	"strings"
)

type indexer struct{ db *database }

func newIndexer(_ context.Context, db *database) (*indexer, error) { return &indexer{db}, nil }

func (x *indexer) add(ctx context.Context, digest string, r Record) error {
	_, err := x.db.ExecContext(ctx, `INSERT INTO records VALUES (NULL, ?1, ?2, ?3, ?4, ?5);
		INSERT INTO questions (rowid, terms) VALUES (last_insert_rowid(), ?6);
		INSERT INTO answers (rowid, terms) VALUES (last_insert_rowid(), ?7)`,
		digest, r.ID, r.QType, r.Question, r.Answer, strings.Join(terms(r.Question), " "), strings.Join(terms(r.Answer), " "))
	return err
}

func (x *indexer) dropOrphans(ctx context.Context) (int, error) {
	const orphans = "(SELECT number FROM records WHERE digest NOT IN (SELECT digest FROM files))"
	result, err := x.db.ExecContext(ctx, "DELETE FROM questions WHERE rowid IN "+orphans+
		"; DELETE FROM answers WHERE rowid IN "+orphans+"; DELETE FROM records WHERE number IN "+orphans)
	if err != nil {
		return 0, err
	}
	dropped, err := result.RowsAffected()
	return int(dropped), err
}

func (x *indexer) finish(ctx context.Context) (total int, err error) {
	return total, x.db.QueryRowContext(ctx, "SELECT count(*) FROM records").Scan(&total)
}
