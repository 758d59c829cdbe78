package mongo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const (
	// recordValueBytes is the longest body that a record holds itself.
	recordValueBytes = 256 << 10
	// documentBytes leaves room, under MongoDB's 16 MiB, for the command around a document.
	documentBytes = 15 << 20
	// serverBytes is that limit itself.
	serverBytes = 16 << 20
	// growthBytes is the most that a run's document, with its texts cut, may yet grow by for each task,
	// and once more for its error and summary.
	growthBytes = 4 << 10
	// abandonedAfter is how long a writer is given between writing parts and committing them.
	abandonedAfter = 24 * time.Hour

	markKey = "dormouse"
	swapKey = "dormouse_swap"
)

var errNoRoom = errors.New("another program's keys leave its document no room under MongoDB's 16 MiB: shorten them")

// A record is a template, a chain, a run, a row or a trajectory: one document, which is replaced whole.
type record struct {
	in  *driver.Collection
	key bson.M
	// space is on the parts of its body.
	space string
	// raw is the document as it was read, or nil if there is none.
	raw  bson.Raw
	mark mark
}

// A mark is all of a record that is only ours. It is zero in a document that another program wrote.
type mark struct {
	Space    string        `bson:"space"`
	Revision bson.ObjectID `bson:"revision"`
	// Body is the whole record, as JSON. The document's other keys are for queries and other readers.
	Body value `bson:"body"`
	// Cut is the length to which the texts under those keys were cut.
	Cut int `bson:"cut,omitempty"`

	// Summary is a run's [store.RunSummary], as JSON.
	Summary []byte `bson:"summary,omitempty"`
	// Kind is a run's, for lists. An earlier format left it out.
	Kind string `bson:"kind,omitempty"`
	// Error is why a run failed, for people who look in the database.
	Error string `bson:"error,omitempty"`
	// Adopted means that another program wrote the run first.
	Adopted bool `bson:"adopted,omitempty"`
	// Vars is the hash of the document's own vars, which the body has taken in.
	Vars string `bson:"vars,omitempty"`
}

func namedRecord(in *driver.Collection, name string) record {
	return record{in: in, key: bson.M{"name": name}, space: fmt.Sprintf("%s %q", in.Name(), name)}
}

func (r record) isOurs() bool { return !r.mark.Revision.IsZero() }

// with takes a document in. A mark that has been spoilt, or copied from another record, is none.
func (r record) with(raw bson.Raw) record {
	r.raw, r.mark = raw, mark{}
	if marked, ok := raw.Lookup(markKey).DocumentOK(); !ok || bson.Unmarshal(marked, &r.mark) != nil || r.mark.Space != r.space {
		r.mark = mark{}
	}
	return r
}

// fetch reads the record. Of documents that share a name, only one counts: ours, or else the oldest.
func (r record) fetch(ctx context.Context) (record, error) {
	var chosen bson.Raw
	settings := options.Find()
	if _, named := r.key["name"]; named {
		settings = sorted("_id")
	}
	for raw, err := range find[bson.Raw](ctx, r.in, r.key, settings) {
		if err != nil {
			return r, err
		}
		if chosen == nil || !raw.Lookup(markKey).IsZero() {
			chosen = raw
		}
	}
	return r.with(chosen), nil
}

// unchanged matches the document only as it was read. Other programs keep no revision, so it compares
// the whole.
func (r record) unchanged() bson.M {
	return bson.M{"_id": r.raw.Lookup("_id"), "$expr": bson.M{"$eq": bson.A{"$$ROOT", bson.M{"$literal": r.raw}}}}
}

// A shape makes a record's document around the mark that it is given.
type shape func(mark) any

func (r record) nextMark(body []byte) mark {
	return mark{Space: r.space, Revision: bson.NewObjectID(), Body: value{Data: body}}
}

// put swaps the record for one with a new body.
func (s *Store) put(ctx context.Context, r record, body []byte, around shape) error {
	var (
		dead []value
		err  error
	)
	// Another program's keys may leave no room for even a short body.
	spills := len(body) > recordValueBytes || len(r.raw) > documentBytes-recordValueBytes
	if r.mark.Body.hasParts() || spills || r.raw != nil && !r.isOurs() {
		dead, err = s.leftovers(ctx, r)
		if err != nil {
			return err
		}
	}
	m := r.nextMark(body)
	if spills {
		// The parts' group is named for the revision that they follow: see [Store.leftovers].
		m.Body, err = s.spill(ctx, r.space, r.mark.Revision.Hex(), body)
		if err != nil {
			return err
		}
	}
	err = r.swap(ctx, around(m))
	switch {
	case err == nil:
		s.discard(ctx, r.space, dead...)
	case errors.Is(err, errLost), errors.Is(err, errNoRoom):
		s.discard(ctx, r.space, m.Body)
	}
	return err
}

func (r record) swap(ctx context.Context, document any) error {
	if r.raw == nil {
		return swap(ctx, r.in, nil, document)
	}
	next, err := bson.Marshal(document)
	if err != nil {
		return err
	}
	// A run that had room only to start would be left running for ever.
	if room := serverBytes - len(next); room < 0 || !r.isOurs() && room < growthBytes*(len(tasksOf(next))+1) {
		return fmt.Errorf("%s: %w", r.space, errNoRoom)
	}
	filter := r.unchanged()
	if len(r.raw)+len(next) > documentBytes {
		// One command cannot carry both. So the comparison leaves a token, which any other writer
		// replaces or drops.
		token := bson.NewObjectID()
		if len(r.raw)+len(swapKey)+len(token)+2 > serverBytes { // with the type's byte and the key's end
			return fmt.Errorf("%s: %w", r.space, errNoRoom)
		}
		result, err := r.in.UpdateOne(ctx, filter, bson.M{"$set": bson.M{swapKey: token}})
		if err != nil {
			return err
		} else if result.MatchedCount == 0 {
			return errLost
		}
		filter = bson.M{"_id": r.raw.Lookup("_id"), swapKey: token}
	}
	return swap(ctx, r.in, filter, bson.Raw(next))
}

// remove deletes the record, with every document that shares its name, and reports whether there was one.
func (s *Store) remove(ctx context.Context, r record) (found bool, err error) {
	_, err = retryLocked(ctx, s.locks, r.space, func() (_ any, err error) {
		r, err = r.fetch(ctx)
		if err != nil {
			return nil, err
		}
		dead, err := s.leftovers(ctx, r)
		if err != nil {
			return nil, err
		}
		if r.raw == nil {
			s.discard(ctx, r.space, dead...)
			return nil, nil
		}
		result, err := r.in.DeleteOne(ctx, r.unchanged())
		if err != nil {
			return nil, err
		}
		if result.DeletedCount > 0 {
			found = true
			s.discard(ctx, r.space, dead...)
		}
		return nil, errLost // Look again.
	})
	return found, err
}

// leftovers lists the values that will be of no use once the record, as it was read, has been replaced:
// its own, and those that killed writers left.
//
// A revision never comes back, so a value that was written to follow one can be committed only while
// that revision stands. But a record can be absent, or another program's, more than once, so a value
// that follows no revision is given time.
func (s *Store) leftovers(ctx context.Context, r record) (dead []value, _ error) {
	seen, unrevised := map[bson.ObjectID]bool{}, bson.NilObjectID.Hex()
	keys := options.Find().SetProjection(bson.M{"_id": 0, "group": 1, "value": 1})
	for p, err := range find[part](ctx, s.parts, bson.M{"space": r.space}, keys) {
		if err != nil {
			return nil, err
		}
		abandoned := time.Since(p.Value.Timestamp()) > abandonedAfter
		if !seen[p.Value] && (abandoned || p.Value == r.mark.Body.ID || r.raw != nil && p.Group != unrevised) {
			seen[p.Value] = true
			dead = append(dead, value{Group: p.Group, ID: p.Value, Size: 1})
		}
	}
	return dead, nil
}

// timeID is an id that sorts by time, to the nanosecond, and so also among those that drivers make.
func timeID(t time.Time) (id bson.ObjectID) {
	binary.BigEndian.PutUint32(id[0:], uint32(t.Unix()))
	binary.BigEndian.PutUint32(id[4:], uint32(t.Nanosecond()))
	binary.BigEndian.PutUint32(id[8:], rand.Uint32())
	return id
}
