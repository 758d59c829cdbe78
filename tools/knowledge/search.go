package knowledge

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// MaxHits is the most that one search may ask for.
const MaxHits = 50

// spareCandidates is how many more records are scored in full than were asked for.
const spareCandidates = 20

// Record is one thing that a base knows: a row of a file, or a passage of text.
type Record struct {
	ID       string `json:"id"`
	QType    string `json:"qtype"`
	Question string `json:"question"`
	Answer   string `json:"answer"`
}

// Hit is a record that a search found.
type Hit struct {
	Record
	// Score is greater for a better match. It compares the hits of one search only.
	Score float64 `json:"score"`
}

// Search returns up to k records that have any words of the query, best first. No query is search
// syntax, and only its first 16 KiB and 256 different terms count. k is from 1 to [MaxHits].
func (l *Library) Search(ctx context.Context, base, query string, k int) ([]Hit, error) {
	if k < 1 || k > MaxHits {
		return nil, inputError{fmt.Errorf("cannot return %d hits: ask for 1 to %d", k, MaxHits)}
	}
	var hits []Hit
	err := l.read(ctx, base, func(db *database) (err error) {
		hits, err = db.search(ctx, query, k)
		return err
	})
	if err != nil {
		return nil, err
	}
	return hits, nil
}

// search has the index make a shortlist from the rarer terms, and then scores that by all of them.
func (db *database) search(ctx context.Context, query string, k int) ([]Hit, error) {
	s, err := newScorer(ctx, db, query)
	if err != nil {
		return nil, err
	}
	numbers, err := s.shortlist(ctx, db, k+spareCandidates)
	if err != nil {
		return nil, err
	}
	var r Record
	hits := []Hit{}
	err = db.each(ctx, []any{&r.ID, &r.QType, &r.Question, &r.Answer}, func() {
		hits = append(hits, Hit{r, s.score(r)})
	}, "SELECT id, qtype, question, answer FROM records WHERE number IN (SELECT value FROM json_each(?)) ORDER BY number", jsonList(numbers))
	slices.SortStableFunc(hits, func(x, y Hit) int { return cmp.Compare(y.Score, x.Score) })
	return hits[:min(len(hits), k)], err
}

// BM25's parameters are FTS5's, so that its scores and ours agree.
const (
	k1 = 1.2
	b  = 0.75
)

// A question counts for more the more of the query it has. With one weight for all, a question that
// shares a word or two with the query would beat an answer that has every one.
const leastQuestionWeight, mostQuestionWeight = 0.3, 6

// scorer scores records for one query.
type scorer struct {
	records int
	// lengths are how many terms the whole base has.
	lengths counts
	// terms are those of the query that the base has, and places finds them by their text.
	terms  []term
	places map[string]int
}

type term struct {
	text string
	// records says how many have the term.
	records counts
	// share is its part of the query, by rarity. The shares add up to 1.
	share float64
}

// tally is a record's score in the making.
type tally struct {
	bm25 [fieldCount]float64
	// asked is the share of the query that the record's question has.
	asked float64
}

func (t *tally) add(field int, term term, bm25 float64) {
	t.bm25[field] += bm25
	if field == question {
		t.asked += term.share
	}
}

func (t *tally) score() float64 {
	weight := leastQuestionWeight + (mostQuestionWeight-leastQuestionWeight)*t.asked*t.asked*t.asked
	return weight*t.bm25[question] + t.bm25[answer]
}

func newScorer(ctx context.Context, db *database, query string) (*scorer, error) {
	s := &scorer{places: map[string]int{}}
	if err := db.QueryRowContext(ctx, "SELECT * FROM totals").Scan(&s.records, &s.lengths[question], &s.lengths[answer]); err != nil {
		return nil, err
	}
	var t term
	whole := 0.0
	err := db.each(ctx, []any{&t.text, &t.records[question], &t.records[answer]}, func() {
		t.share = s.idf(max(t.records[question], t.records[answer]))
		whole += t.share
		s.places[t.text] = len(s.terms)
		s.terms = append(s.terms, t)
	}, "SELECT * FROM terms WHERE questions + answers > 0 AND term IN (SELECT value FROM json_each(?))", jsonList(queryTerms(query)))
	for i := range s.terms {
		s.terms[i].share /= whole
	}
	return s, err
}

// idf weighs a term that so many records have. Unlike FTS5's it stays above 0, so that even a common
// word tells "What is gout?" from "Who gets gout?", and a base of two records can be searched.
func (s *scorer) idf(records int) float64 {
	return math.Log(1 + (float64(s.records-records)+0.5)/(float64(records)+0.5))
}

// score counts every term of the query.
func (s *scorer) score(r Record) float64 {
	var t tally
	for field, terms := range r.terms() {
		uses := make([]float64, len(s.terms))
		for _, text := range terms {
			if place, ok := s.places[text]; ok {
				uses[place]++
			}
		}
		relativeLength := float64(len(terms)) * float64(s.records) / float64(s.lengths[field])
		for place, n := range uses {
			if term := s.terms[place]; n > 0 {
				t.add(field, term, s.idf(term.records[field])*n*(k1+1)/(n+k1*(1-b+b*relativeLength)))
			}
		}
	}
	return t.score()
}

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

// cost weighs a lookup's work against its worth: a match in an answer counts for less than one in a question.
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
