package knowledge

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A record has two fields, which are indexed and scored apart.
const (
	question = iota
	answer
	fieldCount
)

// tables names the full-text table of each field.
var tables = [fieldCount]string{"questions", "answers"}

// counts has a number for each field.
type counts [fieldCount]int

func (r Record) terms() [fieldCount][]string {
	return [fieldCount][]string{splitTerms(r.Question), splitTerms(r.Answer)}
}

// maxPendingTerms bounds the memory that an addition takes.
const maxPendingTerms = 500_000

// indexer changes a base's records, and keeps the index and the counts in step with them.
type indexer struct {
	db *database
	// statements are prepared once, and close with the database.
	statements map[string]*sql.Stmt

	// changed counts the records that have been added or dropped.
	changed int
	// The rest is what has yet to be added to the tables terms and totals.
	pending map[string]*pendingTerm
	records int
	lengths counts
}

type pendingTerm struct {
	records counts
	// lastChange keeps a term that a record repeats from counting twice.
	lastChange counts
}

func newIndexer(db *database) *indexer {
	return &indexer{db: db, statements: map[string]*sql.Stmt{}, pending: map[string]*pendingTerm{}}
}

func (x *indexer) add(ctx context.Context, digest string, r Record) error {
	result, err := x.exec(ctx, "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?)", digest, r.ID, r.QType, r.Question, r.Answer)
	if err != nil {
		return err
	}
	number, err := result.LastInsertId()
	if err != nil {
		return err
	}
	return x.change(ctx, "INSERT INTO %s (rowid, terms) VALUES (?, ?)", +1, number, r)
}

// dropOrphans drops the records that no file has any more, and says how many there were.
func (x *indexer) dropOrphans(ctx context.Context) (int, error) {
	numbers, err := column[int64](ctx, x.db, "SELECT number FROM records WHERE digest NOT IN (SELECT digest FROM files) ORDER BY +number")
	if err != nil {
		return 0, err
	}
	for _, number := range numbers {
		var r Record
		if err := x.db.QueryRowContext(ctx, "SELECT question, answer FROM records WHERE number = ?", number).Scan(&r.Question, &r.Answer); err != nil {
			return 0, err
		}
		if err := x.change(ctx, "INSERT INTO %[1]s (%[1]s, rowid, terms) VALUES ('delete', ?, ?)", -1, number, r); err != nil {
			return 0, err
		}
	}
	_, err = x.exec(ctx, "DELETE FROM records WHERE digest NOT IN (SELECT digest FROM files)")
	return len(numbers), err
}

// change runs a statement on each field's table, and counts the record in or out by the sign.
func (x *indexer) change(ctx context.Context, statement string, sign int, number int64, r Record) error {
	x.changed++
	x.records += sign
	for field, terms := range r.terms() {
		if _, err := x.exec(ctx, fmt.Sprintf(statement, tables[field]), number, strings.Join(terms, " ")); err != nil {
			return err
		}
		x.lengths[field] += sign * len(terms)
		for _, term := range terms {
			p := x.pending[term]
			if p == nil {
				p = new(pendingTerm)
				x.pending[strings.Clone(term)] = p // The term itself would keep the whole text alive.
			}
			if p.lastChange[field] != x.changed {
				p.lastChange[field] = x.changed
				p.records[field] += sign
			}
		}
	}
	if len(x.pending) < maxPendingTerms {
		return nil
	}
	return x.saveTerms(ctx)
}

func (x *indexer) saveTerms(ctx context.Context) error {
	const upsert = "INSERT INTO terms VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET questions = questions + ?2, answers = answers + ?3"
	for _, term := range slices.Sorted(maps.Keys(x.pending)) {
		records := x.pending[term].records
		if _, err := x.exec(ctx, upsert, term, records[question], records[answer]); err != nil {
			return err
		}
	}
	clear(x.pending)
	return nil
}

// finish saves what is pending, and returns how many records the base has.
func (x *indexer) finish(ctx context.Context) (total int, err error) {
	if err := x.saveTerms(ctx); err != nil {
		return 0, err
	}
	const update = "UPDATE totals SET records = records + ?, questions = questions + ?, answers = answers + ? RETURNING records"
	if err := x.db.QueryRowContext(ctx, update, x.records, x.lengths[question], x.lengths[answer]).Scan(&total); err != nil {
		return 0, err
	}
	if x.changed*10 < total { // Tidying takes time in proportion to the base, not to the change.
		return total, nil
	}
	_, err = x.db.ExecContext(ctx, `DELETE FROM terms WHERE questions + answers = 0;
		INSERT INTO questions (questions) VALUES ('optimize');
		INSERT INTO answers (answers) VALUES ('optimize')`)
	return total, err
}

func (x *indexer) exec(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// These statements are brief, and the driver would start a goroutine to watch ctx for each.
	ctx = context.WithoutCancel(ctx)
	if x.statements[query] == nil {
		statement, err := x.db.PrepareContext(ctx, query)
		if err != nil {
			return nil, err
		}
		x.statements[query] = statement
	}
	return x.statements[query].ExecContext(ctx, args...)
}
