package mongo

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/internal/transfer"
)

// eventsAtOnce is how many events an import holds, unless one operation made more.
const eventsAtOnce = 32

// A sessionImport is all that the source keeps under one name.
type sessionImport struct {
	*importer
	transfer.Inventory
	name string
	// session is zero if there is only an inbox or a blob.
	session store.Session

	// v is the root that is being built, and unfiled the bytes in its tail.
	v       *view
	unfiled int
}

func (im *importer) name(name string) (err error) {
	h := &sessionImport{importer: im, name: name}
	h.Inventory, err = im.from.Inventory(im.ctx, name)
	if err != nil {
		return err
	}
	what := fmt.Sprintf("the inbox and blobs of %q", name)
	h.session, err = im.from.Session(im.ctx, name)
	if err == nil {
		what = fmt.Sprintf("session %q", name)
		im.Sessions++
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return im.visit(importItem{what: what, compare: h.compare, write: h.write})
}

// write inserts the root last, so the session is there whole or not at all.
func (h *sessionImport) write() error {
	h.v = &view{root: *blankRoot(h.name), s: h.to, ctx: h.ctx}
	h.v.Space = h.session.ID
	if h.v.Space == "" { // Each attempt must choose the same, to find what the last one left.
		identity, err := h.to.Identity(h.ctx)
		if err != nil {
			return err
		}
		h.v.Space = store.BlobHash([]byte(identity + h.name))[:26]
	}
	if err := h.to.purge(h.ctx, h.name, h.v.Space); err != nil {
		return err
	}
	err := inOrder(h.writeSession, h.writeTranscript, h.writeDraft, h.writeInbox, h.writeLedger,
		h.writeBlobs, h.writeSnapshots, h.writeFollowUps, h.writeCharges, h.v.setFacets, h.v.fileTail)
	if err != nil {
		return err
	}
	h.v.Revision = bson.NewObjectID()
	return swap(h.ctx, h.to.sessions, nil, h.v.root)
}

// push adds an entry whose long body is in a group, or with "" in one of its own.
func (h *sessionImport) push(to *stream, key string, items int, group string, data []byte) error {
	body, err := h.v.keep(group, data)
	if err != nil {
		return err
	}
	h.v.push(to, key, items, body)
	h.unfiled += len(key) + len(body.Data)
	if h.unfiled < pageBytes {
		return nil
	}
	h.unfiled = 0
	return h.v.fileTail()
}

func (h *sessionImport) writeSession() error {
	s, v := h.session, h.v
	if s.ID == "" {
		return nil
	}
	v.Claimed = true
	v.Owner = s.Owner
	v.Kernel = s.Kernel
	v.Pruned, v.Transcript.Last = s.Pruned, s.Pruned
	v.Usage = usageOf(s.Usage)
	v.CreatedAt, v.UpdatedAt = s.CreatedAt.UnixNano(), s.UpdatedAt.UnixNano()
	return cmp.Or(v.set(&v.Profile, s.Profile), v.set(&v.State, s.State), v.set(&v.Settings, s.Settings))
}

// commits returns the operations, with nameless ones for the events that none of them made.
func (h *sessionImport) commits() (all []transfer.Operation) {
	head := h.session.Pruned
	fillTo := func(goal int64) {
		for ; head < goal; head = min(head+eventsAtOnce, goal) {
			all = append(all, transfer.Operation{After: head, Events: min(eventsAtOnce, goal-head)})
		}
	}
	for _, op := range h.Operations {
		fillTo(op.After)
		all = append(all, op)
		head += op.Events
	}
	fillTo(h.session.Head)
	return all
}

func (h *sessionImport) writeTranscript() error {
	return each(h.commits(), func(op transfer.Operation) error {
		events, err := h.from.Events(h.ctx, h.name, op.After, int(op.Events))
		if err != nil {
			return err
		}
		data, err := encode(events)
		if err != nil {
			return err
		}
		return h.push(&h.v.Transcript, op.Op, len(events), "", data)
	})
}

func (h *sessionImport) writeDraft() error {
	open := h.session.Draft
	if open == nil {
		return nil
	}
	d := &draft{ID: open.ID, Chunks: newStream(), Unreviewed: open.Unreviewed}
	h.v.Draft = d
	chunks, err := h.from.Chunks(h.ctx, h.name, open.ID, 0)
	if err != nil {
		return err
	}
	data, err := bson.Marshal(batch{chunks})
	if err != nil {
		return err
	}
	return cmp.Or(h.v.set(&d.Request, open.Request), h.push(&d.Chunks, "", len(chunks), d.Chunks.Group, data))
}

// writeInbox keeps each message's Seq, as histories hold them, and sees that later ones are higher than
// any that a history can hold. The source's have gaps, so a message's entry covers the gap before it.
func (h *sessionImport) writeInbox() error {
	inbox := &h.v.Inbox
	unread, err := h.from.Inbox(h.ctx, h.name)
	if err == nil {
		err = each(h.ReadKeys, func(key string) error { return h.push(inbox, key, 0, "", nil) })
	}
	if err != nil {
		return err
	}
	inbox.Last = h.LastMessage
	if len(unread) > 0 {
		inbox.Last = unread[0].Seq - 1
	}
	h.v.ReadThrough = inbox.Last
	return each(unread, func(message store.InboxMessage) error {
		data, err := encode(message)
		if err != nil {
			return err
		}
		return h.push(inbox, message.Key, int(message.Seq-inbox.Last), "", data)
	})
}

func (h *sessionImport) writeLedger() error {
	return each(h.Executions, func(id string) error {
		begun, err := h.from.Execution(h.ctx, h.name, id)
		if err != nil {
			return err
		}
		h.v.Executions = append(h.v.Executions, execution{ID: id, Kernel: begun.Kernel, Calls: newStream()})
		open := h.v.open(id)
		if err := h.v.set(&open.Notes, begun.Notes); err != nil {
			return err
		}
		return each(begun.Calls, func(made store.Call) error {
			data, err := bson.Marshal(call{made.Seq, made.Method, made.Args, made.Reply})
			if err != nil {
				return err
			}
			return h.push(&open.Calls, strconv.Itoa(made.Seq), 1, open.Calls.Group, data)
		})
	})
}

func (h *sessionImport) writeBlobs() error {
	marked := map[int64][]string{}
	for _, staged := range []bool{true, false} {
		page, size := map[string][]byte{}, 0
		for _, blob := range h.Blobs {
			if blob.Staged != staged {
				continue
			}
			data, err := h.from.Blob(h.ctx, h.name, blob.Hash)
			if err != nil {
				return err
			}
			if blob.Mark > 0 {
				marked[blob.Mark] = append(marked[blob.Mark], blob.Hash)
			}
			page[blob.Hash] = data
			size += len(data)
			if size >= pageBytes {
				if err := h.v.putBlobs(page, bson.M{"$max": bson.M{"kept": !staged}}); err != nil {
					return err
				}
				page, size = map[string][]byte{}, 0
			}
		}
		if err := h.v.putBlobs(page, bson.M{"$max": bson.M{"kept": !staged}}); err != nil {
			return err
		}
	}
	for mark, hashes := range marked {
		if _, err := h.v.markBlobs(hashes, mark); err != nil {
			return err
		}
	}
	return nil
}

func (h *sessionImport) writeSnapshots() error {
	latest, err := h.from.Snapshot(h.ctx, h.name)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	spill := func(stored storedSnapshot) (value, error) {
		data, err := encode(stored)
		if err != nil {
			return value{}, err
		}
		return h.v.spill("", data)
	}
	earlier := history{Earlier: h.Earlier, Values: make([]value, len(h.Earlier))}
	for i, entry := range h.Earlier {
		snapshot, err := h.from.SnapshotAt(h.ctx, h.name, entry.Seq())
		if err == nil {
			earlier.Values[i], err = spill(storedSnapshot{Snapshot: snapshot})
		}
		if err != nil {
			return err
		}
	}
	h.v.Snapshot, err = spill(storedSnapshot{latest, earlier})
	return err
}

func (h *sessionImport) writeFollowUps() error {
	followUps, err := h.from.FollowUps(h.ctx, store.FollowUpFilter{Session: h.name})
	if err != nil {
		return err
	}
	for some := range slices.Chunk(followUps, rowsAtOnce) {
		documents := make([]followUp, len(some))
		for i, e := range some {
			documents[i], err = followUpDocument(h.v.sessionRef(), e)
			if err != nil {
				return err
			}
			h.v.LastFollowUp = e.Seq
		}
		if _, err := h.to.followUps.InsertMany(h.ctx, documents); err != nil {
			return err
		}
	}
	return nil
}

func (h *sessionImport) charges() (all []charge) {
	for _, c := range h.Charges {
		all = append(all, charge{Ref: sessionRef{Session: h.name, Space: h.session.ID}, Payer: c.Payer, Total: usageOf(c.Total)})
	}
	return all
}

func (h *sessionImport) writeCharges() (err error) {
	if len(h.Charges) > 0 {
		_, err = h.to.charges.InsertMany(h.ctx, h.charges())
	}
	return err
}

var (
	errAbsent  = errors.New("it is not in the new store")
	errDiffers = errors.New("the new store has it otherwise")
)

// equalAsJSON lets a field be nil in one and empty in the other, where JSON keeps no such difference.
func equalAsJSON(a, b any) bool {
	if reflect.DeepEqual(a, b) {
		return true
	}
	first, err1 := encode(a)
	second, err2 := encode(b)
	return err1 == nil && err2 == nil && bytes.Equal(first, second)
}

// expect returns a check of what the target gave for a record.
func expect[T any](want T) func(T, error) error {
	return func(got T, err error) error {
		switch {
		case errors.Is(err, store.ErrNotFound):
			return errAbsent
		case errors.Is(err, store.ErrDamaged), err == nil && !equalAsJSON(want, got):
			return errDiffers
		}
		return err
	}
}

// compareAnswers asks both stores one question.
func compareAnswers[T any](h *sessionImport, ask func(store.Store) (T, error)) error {
	want, err := ask(h.from)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	got, gotErr := ask(h.to)
	if gotErr != nil && !errors.Is(gotErr, store.ErrNotFound) {
		return gotErr
	}
	if (err == nil) != (gotErr == nil) || err == nil && !equalAsJSON(want, got) {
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
func (h *sessionImport) compare() error {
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
			return compareAnswers(h, func(s store.Store) ([]store.FollowUp, error) {
				return orNil(s.FollowUps(h.ctx, store.FollowUpFilter{Session: h.name}))
			})
		})
}

func (h *sessionImport) compareSession() error {
	return compareAnswers(h, func(s store.Store) ([]any, error) {
		session, err := s.Session(h.ctx, h.name)
		var chunks []store.Chunk
		if err == nil && session.Draft != nil {
			chunks, err = orNil(s.Chunks(h.ctx, h.name, session.Draft.ID, 0))
		}
		return []any{session, session.Kernel, session.Draft, session.Settings, chunks}, err
	})
}

func (h *sessionImport) compareTranscript() error {
	return each(h.commits(), func(op transfer.Operation) error {
		return compareAnswers(h, func(s store.Store) ([]store.Event, error) {
			if op.Op != "" {
				return orNil(s.Committed(h.ctx, h.name, op.Op))
			}
			return s.Events(h.ctx, h.name, op.After, int(op.Events))
		})
	})
}

func (h *sessionImport) compareInbox(v *view) error {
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
	return compareAnswers(h, func(s store.Store) (all []any, _ error) {
		messages, err := s.Inbox(h.ctx, h.name)
		for _, message := range messages {
			all = append(all, message.Seq, message.Key, message)
		}
		return all, err
	})
}

func (h *sessionImport) compareLedger() error {
	return each(h.Executions, func(id string) error {
		return compareAnswers(h, func(s store.Store) (store.Execution, error) { return s.Execution(h.ctx, h.name, id) })
	})
}

func (h *sessionImport) compareBlobs() error {
	return each(h.Blobs, func(blob transfer.Blob) error {
		return compareAnswers(h, func(s store.Store) ([]byte, error) { return orNil(s.Blob(h.ctx, h.name, blob.Hash)) })
	})
}

func (h *sessionImport) compareSnapshots() error {
	var ages []store.Age
	err := compareAnswers(h, func(s store.Store) (_ []store.Age, err error) {
		ages, err = s.KeptSnapshots(h.ctx, h.name)
		return orNil(ages, err)
	})
	if err != nil {
		return err
	}
	return each(ages, func(age store.Age) error {
		return compareAnswers(h, func(s store.Store) (store.Snapshot, error) { return s.SnapshotAt(h.ctx, h.name, age.Seq()) })
	})
}

// compareCharges goes by payer, as the two stores add dollars up in different orders.
func (h *sessionImport) compareCharges() error {
	var got []charge
	for c, err := range find[charge](h.ctx, h.to.charges, bson.M{"session": h.name, "space": h.session.ID}, sorted("payer")) {
		if err != nil {
			return h.to.explain(err)
		}
		got = append(got, c)
	}
	return expect(h.charges())(got, nil)
}
