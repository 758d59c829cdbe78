package knowledge

import (
	"context"
	"fmt"
	"strings"
)

// MaxHits is the most that one search may ask for.
const MaxHits = 50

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

// Search returns the k records that best match any words of the query, best first.
func (l *Library) Search(ctx context.Context, base, query string, k int) ([]Hit, error) {
	if k < 1 || k > MaxHits {
		return nil, badInput{fmt.Errorf("cannot return %d hits: ask for 1 to %d", k, MaxHits)}
	}
	hits := []Hit{}
	err := l.read(ctx, base, func(db *database) error {
		rows, err := db.QueryContext(ctx, `SELECT id, qtype, question, answer, score FROM records JOIN (
			SELECT number, -sum(score) AS score FROM (
				SELECT rowid AS number, 3 * rank AS score FROM questions(?1) UNION ALL SELECT rowid, rank FROM answers(?1)
			) GROUP BY number ORDER BY score DESC LIMIT ?2) USING (number) ORDER BY score DESC`,
			`"`+strings.Join(terms(query), `" OR "`)+`"`, k)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			var hit Hit
			if err := rows.Scan(&hit.ID, &hit.QType, &hit.Question, &hit.Answer, &hit.Score); err != nil {
				return err
			}
			hits = append(hits, hit)
		}
		return rows.Err()
	})
	return hits, err
}
