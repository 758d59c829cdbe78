package mongo

import (
	"context"
	"errors"
	"fmt"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/store"
)

type draft struct {
	ID         string `bson:"id"`
	Request    value  `bson:"request"`
	Chunks     stream `bson:"chunks"`
	Unreviewed bool   `bson:"unreviewed,omitempty"`
}

// batch is the body of an entry of chunks. It is BSON, as JSON would spoil a character cut in two.
type batch struct {
	Chunks []store.Chunk `bson:"chunks"`
}

// StartDraft implements [store.Drafts].
func (s *Store) StartDraft(ctx context.Context, fence store.Fence, started store.Draft) error {
	_, err := write(ctx, s, s.drafts, fence.Session, func(v *view) (any, error) {
		if err := v.check(fence); err != nil {
			return nil, err
		}
		if v.Draft != nil && v.Draft.ID != started.ID {
			return nil, fmt.Errorf("session %q has another draft: %w", fence.Session, store.ErrConflict)
		}
		v.closeDraft()
		v.Draft = &draft{ID: started.ID, Chunks: newStream(), Unreviewed: started.Unreviewed}
		return nil, v.set(&v.Draft.Request, started.Request)
	})
	return err
}

// ExtendDraft implements [store.Drafts].
func (s *Store) ExtendDraft(ctx context.Context, session, draftID string, chunks []store.Chunk) error {
	data, err := bson.Marshal(batch{chunks})
	if err != nil || len(chunks) == 0 {
		return err
	}
	_, err = write(ctx, s, s.drafts, session, func(v *view) (any, error) {
		if !v.isDrafting(draftID) {
			return nil, store.ErrNotFound
		}
		body, err := v.keep(v.Draft.Chunks.Group, data)
		v.push(&v.Draft.Chunks, "", len(chunks), body)
		return nil, err
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

// Chunks implements [store.Drafts].
func (s *Store) Chunks(ctx context.Context, session, draftID string, skip int) ([]store.Chunk, error) {
	after := int64(max(skip, 0))
	return read(ctx, s, session, func(v *view) (all []store.Chunk, _ error) {
		if !v.isDrafting(draftID) {
			return nil, nil
		}
		entries, err := v.span(v.Draft.Chunks, after, math.MaxInt64)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			var b batch
			if err := v.getBSON(e.Body, &b); err != nil {
				return nil, err
			}
			all = append(all, b.Chunks[max(after-e.After, 0):]...)
		}
		return all, nil
	})
}

func (v *view) isDrafting(id string) bool { return v.Draft != nil && v.Draft.ID == id }

func (v *view) closeDraft() {
	if v.Draft != nil {
		v.drop(v.Draft.Request)
		v.end(v.Draft.Chunks)
		v.Draft = nil
	}
}

func (v *view) getBSON(field value, target any) error {
	data, err := v.s.load(v.ctx, v.Space, field)
	if err != nil {
		return err
	}
	return bson.Unmarshal(data, target)
}
