package mongo

import (
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// tailBytes is the size past which a root's tail is filed.
const tailBytes = 16 << 10

// A stream is a list that only grows: a transcript, an inbox, a draft's chunks or an execution's
// calls. An entry joins it in the root's tail, and so at once with the rest of a change. A later writer
// files the tail in the entries collection, and only then drops it from the root.
type stream struct {
	Group string `bson:"group"`
	// Last is the position of the last item, from 1.
	Last int64 `bson:"last"`
	// Outside means that some of the stream is not in the root.
	Outside bool `bson:"outside,omitempty"`
}

func newStream() stream { return stream{Group: bson.NewObjectID().Hex()} }

// An entry holds the items of a stream whose positions are in (After, Last], which may be none.
type entry struct {
	ID    bson.ObjectID `bson:"_id"`
	Space string        `bson:"space"`
	Group string        `bson:"group"`
	Key   string        `bson:"key"`
	After int64         `bson:"after"`
	Last  int64         `bson:"last"`
	Body  value         `bson:"body"`
}

// push adds an entry of so many items.
func (v *view) push(to *stream, key string, items int, body value) {
	added := entry{ID: bson.NewObjectID(), Space: v.Space, Group: to.Group, Key: key, After: to.Last, Last: to.Last + int64(items), Body: body}
	v.Tail = append(v.Tail, added)
	to.Last = added.Last
	to.Outside = to.Outside || body.hasParts()
}

// keyed returns the stream's entry that has the key, or nil.
func (v *view) keyed(in stream, key string) (*entry, error) {
	if i := slices.IndexFunc(v.Tail, func(e entry) bool { return e.Group == in.Group && e.Key == key }); i >= 0 {
		return &v.Tail[i], nil
	}
	if !in.Outside {
		return nil, nil
	}
	return findOne[entry](v.ctx, v.s.entries, bson.M{"space": v.Space, "group": in.Group, "key": key, "last": bson.M{"$lte": in.Last}})
}

// span returns, in order, the entries that hold the next limit items after a position.
func (v *view) span(in stream, after, limit int64) ([]entry, error) {
	through := after + min(limit, in.Last-after)
	if through <= after {
		return nil, nil
	}
	var filed, recent []entry
	filedThrough := in.Last
	for _, e := range v.Tail {
		if e.Group == in.Group {
			filedThrough = min(filedThrough, e.After)
			if e.Last > max(after, e.After) && e.After < through {
				recent = append(recent, e)
			}
		}
	}
	next, goal := after, min(through, filedThrough)
	if next >= goal {
		return recent, nil
	}
	filter := bson.M{"space": v.Space, "group": in.Group, "last": bson.M{"$gt": after, "$lte": filedThrough}}
	for e, err := range find[entry](v.ctx, v.s.entries, filter, sorted("last").SetBatchSize(int32(min(goal-after+1, 1000)))) {
		if err != nil {
			return nil, err
		}
		if e.After <= next && e.Last > next {
			filed = append(filed, e)
			next = e.Last
		}
		if next >= goal {
			return append(filed, recent...), nil
		}
	}
	return nil, goneError{fmt.Sprintf("item %d of %s in session %q", next+1, in.Group, v.Name)}
}

// end deletes a stream.
func (v *view) end(old stream) {
	v.Tail = slices.DeleteFunc(v.Tail, func(e entry) bool { return e.Group == old.Group })
	if old.Outside {
		v.Trash = append(v.Trash, old.Group)
	}
}

// fileTail moves a tail that has grown long out of the root. Its entries have been committed, so it
// does not matter who else files them, or whether this attempt wins.
func (v *view) fileTail() error {
	const overhead = 200 // an entry's keys and numbers
	size, groups := 0, map[string]bool{}
	for _, e := range v.Tail {
		size += overhead + len(e.Key) + len(e.Body.Data)
		groups[e.Group] = true
	}
	if size <= tailBytes {
		return nil
	}
	if _, err := v.s.entries.InsertMany(v.ctx, v.Tail, options.InsertMany().SetOrdered(false)); ignoreDuplicates(err) != nil {
		return err
	}
	for _, open := range v.streams() {
		open.Outside = open.Outside || groups[open.Group]
	}
	v.Tail = nil
	return nil
}

func (v *view) streams() []*stream {
	all := []*stream{&v.Transcript, &v.Inbox}
	if v.Draft != nil {
		all = append(all, &v.Draft.Chunks)
	}
	for i := range v.Executions {
		all = append(all, &v.Executions[i].Calls)
	}
	return all
}
