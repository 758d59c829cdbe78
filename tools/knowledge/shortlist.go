package knowledge

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// FTS5 takes about 3 µs to score a match and 0.4 µs to list one, and "what is the" has 400,000 in a
// base of 100,000 records. So a search spends a budget of each, on its rarest terms, which matter
// most. Between these bounds the budgets grow with the base.
const (
	leastScored, mostScored = 200, 2_000
	leastListed, mostListed = 1_000, 25_000
)

// lookup is one term in one field.
type lookup struct {
	term  term
	field int
}

func (l lookup) matches() int { return l.term.records[l.field] }

// cost is for what the lookup is worth: a match in an answer counts for less than one in a question.
func (l lookup) cost() int { return l.matches() * counts{question: 1, answer: 4}[l.field] }

// shortlist returns the numbers of up to n records that are likely to score best.
func (s *scorer) shortlist(ctx context.Context, db *database, n int) ([]int64, error) {
	found := tallies{}
	toScore, toList := min(max(s.records/10, leastScored), mostScored), min(max(s.records, leastListed), mostListed)
	for _, l := range s.lookups() {
		var err error
		switch {
		case l.matches() <= toScore:
			toScore -= l.matches()
			err = found.addScored(ctx, db, l)
		case l.matches() <= toList || len(found) < n && toList > 0:
			toList -= l.matches()
			err = found.addListed(ctx, db, l, s.idf(l.matches()))
		}
		if err != nil {
			return nil, err
		}
	}
	return found.best(n), nil
}

// lookups are in order of cost.
func (s *scorer) lookups() []lookup {
	var lookups []lookup
	for _, term := range s.terms {
		for field, records := range term.records {
			if records > 0 {
				lookups = append(lookups, lookup{term, field})
			}
		}
	}
	slices.SortStableFunc(lookups, func(x, y lookup) int { return cmp.Compare(x.cost(), y.cost()) })
	return lookups
}

// tallies are by record number.
type tallies map[int64]tally

func (t tallies) add(number int64, l lookup, bm25 float64) {
	sum := t[number]
	sum.add(l.field, l.term, bm25)
	t[number] = sum
}

func (t tallies) addScored(ctx context.Context, db *database, l lookup) error {
	var number int64
	var bm25 float64
	query := fmt.Sprintf("SELECT rowid, -bm25(%[1]s) FROM %[1]s(?)", tables[l.field])
	return db.each(ctx, []any{&number, &bm25}, func() { t.add(number, l, bm25) }, query, `"`+l.term.text+`"`)
}

// addListed gives each match the score of a record of average length that has the term once.
func (t tallies) addListed(ctx context.Context, db *database, l lookup, idf float64) error {
	var list string // One row is much quicker to fetch than many.
	matches := tables[l.field] + "(?)"
	if l.matches() > mostListed {
		matches = fmt.Sprintf("(SELECT rowid FROM %s LIMIT %d)", matches, mostListed)
	}
	if err := db.QueryRowContext(ctx, "SELECT coalesce(group_concat(rowid, ' '), '') FROM "+matches, `"`+l.term.text+`"`).Scan(&list); err != nil {
		return err
	}
	for text := range strings.FieldsSeq(list) {
		number, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return err
		}
		t.add(number, l, idf)
	}
	return nil
}

// best returns the n best, and of equals those added first.
func (t tallies) best(n int) []int64 {
	type ranked struct {
		number int64
		score  float64
	}
	order := func(x, y ranked) int { return cmp.Or(cmp.Compare(y.score, x.score), cmp.Compare(x.number, y.number)) }
	var top []ranked
	for number, sum := range t {
		if r := (ranked{number, sum.score()}); len(top) < n || order(r, top[n-1]) < 0 {
			place, _ := slices.BinarySearchFunc(top, r, order)
			top = slices.Insert(top[:min(len(top), n-1)], place, r)
		}
	}
	numbers := make([]int64, len(top))
	for i, r := range top {
		numbers[i] = r.number
	}
	return numbers
}
