package mongo

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/internal/transfer"
)

// eventsAtOnce is how many events an import holds, unless one operation made more.
const eventsAtOnce = 32

// A holding is all that the source keeps under one name.
type holding struct {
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
	h := &holding{importer: im, name: name}
	if h.Inventory, err = im.from.Inventory(im.ctx, name); err != nil {
		return err
	}
	what := fmt.Sprintf("the inbox and blobs of %q", name)
	if h.session, err = im.from.Session(im.ctx, name); err == nil {
		what, im.Sessions = fmt.Sprintf("session %q", name), im.Sessions+1
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return im.visit(thing{what: what, compare: h.compare, write: h.write})
}

// write inserts the root last, so the session is there whole or not at all.
func (h *holding) write() error {
	h.v = &view{root: *blankRoot(h.name), s: h.to, ctx: h.ctx}
	if h.v.Space = h.session.ID; h.v.Space == "" { // Each attempt must choose the same, to find what the last one left.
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
		h.writeBlobs, h.writeSnapshots, h.writeFollowUps, h.writeCharges, h.v.fileTail)
	if err != nil {
		return err
	}
	h.v.Revision = bson.NewObjectID()
	return swap(h.ctx, h.to.sessions, nil, h.v.root)
}

// push adds an entry whose long body is in a group, or with "" in one of its own.
func (h *holding) push(to *stream, key string, items int, group string, data []byte) error {
	body, err := h.v.keep(group, data)
	if err != nil {
		return err
	}
	h.v.push(to, key, items, body)
	if h.unfiled += len(key) + len(body.Data); h.unfiled < pageBytes {
		return nil
	}
	h.unfiled = 0
	return h.v.fileTail()
}

func (h *holding) writeSession() error {
	s, v := h.session, h.v
	if s.ID == "" {
		return nil
	}
	v.Claimed, v.Owner, v.Kernel, v.Usage = true, s.Owner, s.Kernel, usageOf(s.Usage)
	v.CreatedAt, v.UpdatedAt = s.CreatedAt.UnixNano(), s.UpdatedAt.UnixNano()
	return cmp.Or(v.set(&v.Profile, s.Profile), v.set(&v.State, s.State), v.set(&v.Settings, s.Settings))
}

// commits returns the operations, with nameless ones for the events that none of them made.
func (h *holding) commits() (all []transfer.Operation) {
	var head int64
	fillTo := func(goal int64) {
		for ; head < goal; head = min(head+eventsAtOnce, goal) {
			all = append(all, transfer.Operation{After: head, Events: min(eventsAtOnce, goal-head)})
		}
	}
	for _, op := range h.Operations {
		fillTo(op.After)
		all, head = append(all, op), head+op.Events
	}
	fillTo(h.session.Head)
	return all
}

func (h *holding) writeTranscript() error {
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

func (h *holding) writeDraft() error {
	open := h.session.Draft
	if open == nil {
		return nil
	}
	d := &draft{ID: open.ID, Chunks: newStream()}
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
func (h *holding) writeInbox() error {
	inbox := &h.v.Inbox
	unread, err := h.from.Inbox(h.ctx, h.name)
	if err == nil {
		err = each(h.ReadKeys, func(key string) error { return h.push(inbox, key, 0, "", nil) })
	}
	if err != nil {
		return err
	}
	if inbox.Last = h.LastMessage; len(unread) > 0 {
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

func (h *holding) writeLedger() error {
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

func (h *holding) writeBlobs() error {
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
			if page[blob.Hash], size = data, size+len(data); size >= pageBytes {
				if err := h.v.putBlobs(page, !staged); err != nil {
					return err
				}
				page, size = map[string][]byte{}, 0
			}
		}
		if err := h.v.putBlobs(page, !staged); err != nil {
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

func (h *holding) writeSnapshots() error {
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
	earlier := history{Shelf: h.Shelf, Values: make([]value, len(h.Shelf))}
	for i, entry := range h.Shelf {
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

func (h *holding) writeFollowUps() error {
	followUps, err := h.from.FollowUps(h.ctx, store.FollowUpFilter{Session: h.name})
	if err != nil {
		return err
	}
	for some := range slices.Chunk(followUps, rowsAtOnce) {
		documents := make([]followUp, len(some))
		for i, e := range some {
			if documents[i], err = followUpDocument(h.v.home(), e); err != nil {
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

func (h *holding) charges() (all []charge) {
	for _, c := range h.Charges {
		all = append(all, charge{Home: home{Session: h.name, Space: h.session.ID}, Payer: c.Payer, Total: usageOf(c.Total)})
	}
	return all
}

func (h *holding) writeCharges() (err error) {
	if len(h.Charges) > 0 {
		_, err = h.to.charges.InsertMany(h.ctx, h.charges())
	}
	return err
}
