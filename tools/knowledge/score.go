package knowledge

import (
	"context"
	"math"
)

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
		s.places[t.text], s.terms = len(s.terms), append(s.terms, t)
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
