package mongo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// rootValueBytes is the longest value that a root holds itself. Every call reads the root, and every
// change writes it, so it stays small.
const rootValueBytes = 16 << 10

// A root is the one document through which all that is kept under a session's name is reached and
// changed. An inbox or a blob with no session has a root that nobody has claimed.
type root struct {
	Name string `bson:"_id"`
	// Space is on every other document of the session. It is random, so that a late write never
	// reaches a new session of the same name.
	Space    string        `bson:"space"`
	Revision bson.ObjectID `bson:"revision"`
	// Deleted means that the session is gone, though its other documents may not be yet.
	Deleted bool `bson:"deleted,omitempty"`

	Claimed   bool   `bson:"claimed"`
	Owner     string `bson:"owner"`
	Kernel    string `bson:"kernel"`
	Profile   value  `bson:"profile"`
	State     value  `bson:"state"`
	Settings  value  `bson:"terms"`
	Usage     usage  `bson:"usage"`
	CreatedAt int64  `bson:"created_at"` // Unix nanoseconds
	UpdatedAt int64  `bson:"updated_at"`
	// Facets is nil from a change of Profile or State until the root is written.
	Facets *facets `bson:"facets,omitempty"`

	Transcript  stream      `bson:"transcript"`
	Inbox       stream      `bson:"inbox"`
	Pruned      int64       `bson:"pruned,omitempty"`
	ReadThrough int64       `bson:"read_through"`
	Draft       *draft      `bson:"draft,omitempty"`
	Executions  []execution `bson:"executions,omitempty"`
	Snapshot    value       `bson:"snapshot"`

	// Withdrawn holds the messages after ReadThrough whose keys have been closed.
	Withdrawn []positions `bson:"withdrawn,omitempty"`

	// LastFollowUp is the Seq of the newest follow-up.
	LastFollowUp int64   `bson:"last_errand"`
	Filing       *filing `bson:"filing,omitempty"`

	// Tail holds the newest entries of all those streams.
	Tail []entry `bson:"tail,omitempty"`
	// Trash lists the groups of entries, parts and blobs that have yet to be deleted.
	Trash []string `bson:"trash,omitempty"`
}

// usage is an [api.Usage] as the server sums it.
type usage struct {
	Input      int64   `bson:"input"`
	Output     int64   `bson:"output"`
	Cached     int64   `bson:"cached"`
	CacheWrite int64   `bson:"cache_write"`
	Reasoning  int64   `bson:"reasoning"`
	Requests   int     `bson:"requests"`
	Unreported int     `bson:"unreported"`
	Estimated  int64   `bson:"estimated"`
	USD        float64 `bson:"usd"`
}

func usageOf(u api.Usage) usage {
	return usage{u.InputTokens, u.OutputTokens, u.CachedTokens, u.CacheWriteTokens, u.ReasoningTokens, u.Requests, u.Unreported, u.EstimatedTokens, u.USD}
}

func (u usage) sum() api.Usage {
	tokens := api.Tokens{InputTokens: u.Input, OutputTokens: u.Output, CachedTokens: u.Cached, CacheWriteTokens: u.CacheWrite, ReasoningTokens: u.Reasoning}
	return api.Usage{Tokens: tokens, Requests: u.Requests, Unreported: u.Unreported, EstimatedTokens: u.Estimated, USD: u.USD}
}

// A view is one attempt's copy of a root.
type view struct {
	root
	s   *Store
	ctx context.Context
	// spilled are the values whose parts this attempt has written.
	spilled []value
}

// view gives a blank root, with no Revision, for a name under which nothing is kept.
func (s *Store) view(ctx context.Context, name string) (*view, error) {
	found, err := findOne[root](ctx, s.sessions, bson.M{"_id": name})
	if found == nil {
		found = blankRoot(name)
	}
	return &view{root: *found, s: s, ctx: ctx}, err
}

func blankRoot(name string) *root {
	return &root{Name: name, Space: strings.ToLower(rand.Text()), Transcript: stream{Group: "events"}, Inbox: stream{Group: "letters"}}
}

// read looks at a session as it was at one moment.
func read[T any](ctx context.Context, s *Store, name string, look func(*view) (T, error)) (T, error) {
	result, err := retry(func() (none T, _ error) {
		v, err := s.view(ctx, name)
		if err != nil {
			return none, err
		}
		if v.Deleted {
			v.root = *blankRoot(name)
		}
		return look(v)
	})
	return result, s.explain(err)
}

// write has change alter a session's root, and swaps that into the collection given, which says how
// durably. It does so even if nothing has changed: what change found may not be on disk yet.
func write[T any](ctx context.Context, s *Store, into *driver.Collection, name string, change func(*view) (T, error)) (T, error) {
	result, err := retryLocked(ctx, s.locks, name, func() (none T, _ error) {
		v, err := s.view(ctx, name)
		if err == nil {
			err = v.prepare()
		}
		if err != nil {
			return none, err
		}
		result, err := change(v)
		if err != nil {
			s.discard(ctx, v.Space, v.spilled...)
			return none, err
		}
		return result, v.commit(into)
	})
	return result, s.explain(err)
}

// prepare finishes what earlier writers left to do.
func (v *view) prepare() error {
	if v.Deleted {
		if err := v.s.purge(v.ctx, v.Name, v.Space); err != nil {
			return err
		}
		return errLost
	}
	if err := v.sweep(); err != nil {
		return err
	}
	return v.fileTail()
}

func (v *view) commit(into *driver.Collection) error {
	if err := v.setFacets(); err != nil {
		return err
	}
	var current bson.M
	if !v.Revision.IsZero() {
		current = bson.M{"_id": v.Name, "revision": v.Revision}
	}
	v.Revision = bson.NewObjectID()
	err := swap(v.ctx, into, current, v.root)
	if errors.Is(err, errLost) {
		v.s.discard(v.ctx, v.Space, v.spilled...)
		if failure := v.purgeIfDeleted(); failure != nil {
			return failure
		}
	}
	if err == nil {
		v.spilled = nil // They are the root's now.
		v.tidy()
	}
	return err
}

// tidy follows a commit. A failure leaves the filing and the trash to the next writer.
func (v *view) tidy() {
	switch {
	case v.Filing != nil:
		if v.flushFiling() == nil {
			_ = v.commit(v.s.drafts)
		}
	case len(v.Trash) > 0 && v.sweep() == nil:
		_, _ = v.s.drafts.UpdateOne(v.ctx, bson.M{"_id": v.Name, "revision": v.Revision}, bson.M{"$unset": bson.M{"trash": ""}})
	}
}

// sweep deletes what is in the trash. No group comes out of it again, so a late sweep does no harm.
func (v *view) sweep() error {
	if len(v.Trash) == 0 {
		return nil
	}
	filter := bson.M{"space": v.Space, "group": bson.M{"$in": v.Trash}, "kept": bson.M{"$ne": true}}
	v.Trash = nil
	return v.s.deleteOwned(v.ctx, filter)
}

// purgeIfDeleted clears away what this attempt wrote, if the session was deleted meanwhile.
func (v *view) purgeIfDeleted() error {
	now, err := v.s.view(v.ctx, v.Name)
	if err != nil || now.Space == v.Space && !now.Deleted {
		return err
	}
	return v.s.purge(v.ctx, v.Name, v.Space)
}

// purge deletes the documents of a session that has been deleted, the root last.
func (s *Store) purge(ctx context.Context, name, space string) error {
	if err := s.deleteOwned(ctx, bson.M{"space": space}); err != nil {
		return err
	}
	for _, collection := range []*driver.Collection{s.followUps, s.charges} {
		if _, err := collection.DeleteMany(ctx, sessionRef{Session: name, Space: space}.filter()); err != nil {
			return err
		}
	}
	_, err := s.sessions.DeleteOne(ctx, bson.M{"_id": name, "space": space})
	return err
}

func (s *Store) deleteOwned(ctx context.Context, filter bson.M) error {
	for _, collection := range []*driver.Collection{s.entries, s.parts, s.blobs} {
		if _, err := collection.DeleteMany(ctx, filter); err != nil {
			return err
		}
	}
	return nil
}

// check returns the first thing that the fence is wrong about.
func (v *view) check(fence store.Fence) error {
	switch head := v.Transcript.Last; {
	case !v.Claimed:
		return notFound("session", v.Name)
	case v.Owner != fence.Run:
		return fmt.Errorf("session %q: %w", v.Name, store.ErrNotOwner)
	case head != fence.Head:
		return fmt.Errorf("session %q is at event %d, not %d: %w", v.Name, head, fence.Head, store.ErrConflict)
	case fence.Status == "":
		return nil
	}
	var state api.State
	if err := v.get(v.State, &state); err != nil || state.Status == fence.Status {
		return err
	}
	return fmt.Errorf("session %q is %s, not %s: %w", v.Name, state.Status, fence.Status, store.ErrConflict)
}

// keep makes a value that the root can hold.
func (v *view) keep(group string, data []byte) (value, error) {
	if len(data) <= rootValueBytes {
		return value{Data: data}, nil
	}
	return v.spill(group, data)
}

func (v *view) spill(group string, data []byte) (value, error) {
	spilled, err := v.s.spill(v.ctx, v.Space, group, data)
	v.spilled = append(v.spilled, spilled)
	return spilled, err
}

// set replaces one of the root's values with content, as JSON.
func (v *view) set(field *value, content any) error {
	data, err := encode(content)
	if err != nil {
		return err
	}
	if field == &v.Profile || field == &v.State {
		v.Facets = nil
	}
	v.drop(*field)
	*field, err = v.keep("", data)
	return err
}

func (v *view) get(field value, target any) error { return v.s.loadJSON(v.ctx, v.Space, field, target) }

// drop puts in the trash a value that is a group of its own.
func (v *view) drop(old value) {
	if old.hasParts() {
		v.Trash = append(v.Trash, old.Group)
	}
}
