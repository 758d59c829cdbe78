package mongo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// Claim implements [store.Sessions].
func (s *Store) Claim(ctx context.Context, session, run string, profile store.Profile) (store.Session, error) {
	return write(ctx, s, s.sessions, session, func(v *view) (store.Session, error) { return v.claim(run, profile) })
}

// Create implements [store.Sessions].
func (s *Store) Create(ctx context.Context, session, run string, profile store.Profile) (store.Session, error) {
	exists := fmt.Errorf("session %q: %w", session, store.ErrExists)
	err := s.deleteSession(ctx, session, func(v *view) error {
		old, err := v.session()
		if err == nil && !old.HalfForked() {
			return exists
		}
		return err
	})
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return store.Session{}, err
	}
	return write(ctx, s, s.sessions, session, func(v *view) (store.Session, error) {
		if v.Claimed && v.Owner != run { // Its own claim is from an attempt whose answer was lost.
			return store.Session{}, exists
		}
		return v.claim(run, profile)
	})
}

func (v *view) claim(run string, profile store.Profile) (store.Session, error) {
	v.Owner, v.UpdatedAt = run, time.Now().UnixNano()
	if !v.Claimed {
		v.Claimed = true
		v.CreatedAt = v.UpdatedAt
		if err := v.set(&v.State, api.State{Status: api.StatusRunning}); err != nil {
			return store.Session{}, err
		}
	}
	claimed, err := v.session()
	if err != nil {
		return claimed, err
	}
	merged := store.Profile{
		Model:       cmp.Or(profile.Model, claimed.Model),
		ModelSource: cmp.Or(profile.ModelSource, claimed.ModelSource),
		System:      cmp.Or(profile.System, claimed.System),
		Sandboxed:   profile.Sandboxed || claimed.Sandboxed,
		Agent:       cmp.Or(profile.Agent, claimed.Agent),
		Parent:      cmp.Or(profile.Parent, claimed.Parent),
		Context:     cmp.Or(profile.Context, claimed.Context),
	}
	if merged != claimed.Profile {
		claimed.Profile, err = merged, v.set(&v.Profile, merged)
	}
	return claimed, err
}

func (v *view) setContext(given api.Context) error {
	var profile store.Profile
	if err := v.get(v.Profile, &profile); err != nil {
		return err
	}
	profile.Context = given
	return v.set(&v.Profile, profile)
}

// Session implements [store.Sessions].
func (s *Store) Session(ctx context.Context, session string) (store.Session, error) {
	return read(ctx, s, session, (*view).session)
}

// Sessions implements [store.Sessions].
func (s *Store) Sessions(ctx context.Context) ([]store.Session, error) {
	all, err := retry(func() (all []store.Session, _ error) {
		filter, brief := bson.M{"claimed": true}, options.Find().SetProjection(bson.M{"tail": 0, "trash": 0, "executions": 0, "filing": 0})
		for found, err := range find[root](ctx, s.sessions, filter, brief) {
			if err != nil {
				return nil, err
			}
			session, err := (&view{root: found, s: s, ctx: ctx}).session()
			if err != nil {
				return nil, err
			}
			all = append(all, session)
		}
		return all, nil
	})
	slices.SortFunc(all, func(a, b store.Session) int {
		return cmp.Or(b.UpdatedAt.Compare(a.UpdatedAt), cmp.Compare(a.Name, b.Name))
	})
	return all, s.explain(err)
}

// DeleteSession implements [store.Sessions].
func (s *Store) DeleteSession(ctx context.Context, session string) error {
	return s.deleteSession(ctx, session, func(*view) error { return nil })
}

// deleteSession deletes nothing if refuse fails for the root that would go.
func (s *Store) deleteSession(ctx context.Context, session string, refuse func(*view) error) error {
	space, err := write(ctx, s, s.sessions, session, func(v *view) (string, error) {
		if v.Revision.IsZero() {
			return "", notFound("session", session)
		}
		if err := refuse(v); err != nil {
			return "", err
		}
		v.root = root{Name: v.Name, Space: v.Space, Revision: v.Revision, Deleted: true}
		return v.Space, nil
	})
	if err != nil {
		return err
	}
	return s.explain(s.purge(ctx, session, space))
}

func (v *view) session() (store.Session, error) {
	if !v.Claimed {
		return store.Session{}, notFound("session", v.Name)
	}
	session := store.Session{
		Name: v.Name, ID: v.Space, Usage: v.Usage.sum(), Head: v.Transcript.Last, Pruned: v.Pruned, Owner: v.Owner, Kernel: v.Kernel,
		CreatedAt: time.Unix(0, v.CreatedAt).UTC(), UpdatedAt: time.Unix(0, v.UpdatedAt).UTC(),
	}
	err := cmp.Or(v.get(v.Profile, &session.Profile), v.get(v.State, &session.State), v.get(v.Settings, &session.Settings))
	if err == nil && v.Draft != nil {
		session.Draft = &store.Draft{ID: v.Draft.ID, Unreviewed: v.Draft.Unreviewed}
		err = v.get(v.Draft.Request, &session.Draft.Request)
	}
	session.WakeAt = session.WakeAt.UTC()
	return session, err
}
