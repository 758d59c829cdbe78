package mongo

import (
	"bytes"
	"errors"
	"reflect"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/internal/transfer"
)

var (
	errAbsent  = errors.New("it is not in the new store")
	errDiffers = errors.New("the new store has it otherwise")
)

// alike lets a field be nil in one and empty in the other, where JSON keeps no such difference.
func alike(a, b any) bool {
	if reflect.DeepEqual(a, b) {
		return true
	}
	first, err1 := encode(a)
	second, err2 := encode(b)
	return err1 == nil && err2 == nil && bytes.Equal(first, second)
}

// expect returns a judge of what the target gave for a record.
func expect[T any](want T) func(T, error) error {
	return func(got T, err error) error {
		switch {
		case errors.Is(err, store.ErrNotFound):
			return errAbsent
		case errors.Is(err, store.ErrDamaged), err == nil && !alike(want, got):
			return errDiffers
		}
		return err
	}
}

// agree asks both stores one question.
func agree[T any](h *holding, ask func(store.Store) (T, error)) error {
	want, err := ask(h.from)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	got, gotErr := ask(h.to)
	if gotErr != nil && !errors.Is(gotErr, store.ErrNotFound) {
		return gotErr
	}
	if (err == nil) != (gotErr == nil) || err == nil && !alike(want, got) {
		return errDiffers
	}
	return nil
}

// orNil takes a list and its error, and makes an empty list nil.
func orNil[T any](all []T, err error) ([]T, error) {
	if len(all) == 0 {
		return nil, err
	}
	return all, err
}

// compare reads the copy as a worker would.
func (h *holding) compare() error {
	v, err := h.to.view(h.ctx, h.name)
	switch {
	case err != nil:
		return h.to.explain(err)
	case v.Revision.IsZero():
		return errAbsent
	}
	return inOrder(h.compareSession, h.compareTranscript, h.compareLedger, h.compareBlobs, h.compareSnapshots, h.compareCharges,
		func() error { return h.compareInbox(v) },
		func() error {
			return agree(h, func(s store.Store) ([]store.FollowUp, error) {
				return orNil(s.FollowUps(h.ctx, store.FollowUpFilter{Session: h.name}))
			})
		})
}

func (h *holding) compareSession() error {
	return agree(h, func(s store.Store) ([]any, error) {
		session, err := s.Session(h.ctx, h.name)
		var chunks []store.Chunk
		if err == nil && session.Draft != nil {
			chunks, err = orNil(s.Chunks(h.ctx, h.name, session.Draft.ID, 0))
		}
		return []any{session, session.Kernel, session.Draft, session.Settings, chunks}, err
	})
}

func (h *holding) compareTranscript() error {
	return each(h.commits(), func(op transfer.Operation) error {
		return agree(h, func(s store.Store) ([]store.Event, error) {
			if op.Op != "" {
				return orNil(s.Committed(h.ctx, h.name, op.Op))
			}
			return s.Events(h.ctx, h.name, op.After, int(op.Events))
		})
	})
}

func (h *holding) compareInbox(v *view) error {
	err := each(h.ReadKeys, func(key string) error {
		held, err := v.keyed(v.Inbox, key)
		if held == nil && err == nil {
			return errDiffers
		}
		return h.to.explain(err)
	})
	if err != nil {
		return err
	}
	return agree(h, func(s store.Store) (all []any, _ error) {
		messages, err := s.Inbox(h.ctx, h.name)
		for _, message := range messages {
			all = append(all, message.Seq, message.Key, message)
		}
		return all, err
	})
}

func (h *holding) compareLedger() error {
	return each(h.Executions, func(id string) error {
		return agree(h, func(s store.Store) (store.Execution, error) { return s.Execution(h.ctx, h.name, id) })
	})
}

func (h *holding) compareBlobs() error {
	return each(h.Blobs, func(blob transfer.Blob) error {
		return agree(h, func(s store.Store) ([]byte, error) { return orNil(s.Blob(h.ctx, h.name, blob.Hash)) })
	})
}

func (h *holding) compareSnapshots() error {
	var ages []store.Age
	err := agree(h, func(s store.Store) (_ []store.Age, err error) {
		ages, err = s.KeptSnapshots(h.ctx, h.name)
		return orNil(ages, err)
	})
	if err != nil {
		return err
	}
	return each(ages, func(age store.Age) error {
		return agree(h, func(s store.Store) (store.Snapshot, error) { return s.SnapshotAt(h.ctx, h.name, age.Seq()) })
	})
}

// compareCharges goes by payer, as the two stores add dollars up in different orders.
func (h *holding) compareCharges() error {
	var got []charge
	for c, err := range find[charge](h.ctx, h.to.charges, bson.M{"session": h.name, "space": h.session.ID}, sorted("payer")) {
		if err != nil {
			return h.to.explain(err)
		}
		got = append(got, c)
	}
	return expect(h.charges())(got, nil)
}
