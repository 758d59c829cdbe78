package knowledge

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
