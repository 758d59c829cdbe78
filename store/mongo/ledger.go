package mongo

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/store"
)

type execution struct {
	ID     string `bson:"id"`
	Kernel string `bson:"kernel"`
	Notes  value  `bson:"notes"`
	Calls  stream `bson:"calls"`
}

// call is a [store.Call] as the body of an entry. It is BSON, which keeps any bytes as they are.
type call struct {
	Seq    int    `bson:"seq"`
	Method string `bson:"method"`
	Args   []byte `bson:"args"`
	Reply  []byte `bson:"reply"`
}

// BeginExecution implements [store.Ledger].
func (s *Store) BeginExecution(ctx context.Context, fence store.Fence, begun store.Execution) (store.Execution, error) {
	return write(ctx, s, s.sessions, fence.Session, func(v *view) (store.Execution, error) {
		if err := v.check(fence); err != nil {
			return store.Execution{}, err
		}
		if v.open(begun.ID) == nil {
			fresh := execution{ID: begun.ID, Kernel: begun.Kernel, Calls: newStream()}
			if err := v.set(&fresh.Notes, begun.Notes); err != nil {
				return store.Execution{}, err
			}
			v.Executions = append(v.Executions, fresh)
			v.Kernel = cmp.Or(begun.Kernel, v.Kernel)
		}
		return v.execution(begun.ID)
	})
}

// Execution implements [store.Ledger].
func (s *Store) Execution(ctx context.Context, session, id string) (store.Execution, error) {
	return read(ctx, s, session, func(v *view) (store.Execution, error) { return v.execution(id) })
}

// RecordCall implements [store.Ledger].
func (s *Store) RecordCall(ctx context.Context, session, executionID string, made store.Call) (store.Call, error) {
	data, err := bson.Marshal(call{made.Seq, made.Method, made.Args, made.Reply})
	if err != nil {
		return store.Call{}, err
	}
	key := strconv.Itoa(made.Seq)
	return write(ctx, s, s.sessions, session, func(v *view) (store.Call, error) {
		open := v.open(executionID)
		if open == nil {
			return store.Call{}, notFound("execution", executionID)
		}
		if standing, err := v.keyed(open.Calls, key); err != nil {
			return store.Call{}, err
		} else if standing != nil {
			return v.call(*standing)
		}
		body, err := v.keep(open.Calls.Group, data)
		v.push(&open.Calls, key, 1, body)
		return made, err
	})
}

// open returns nil for an execution that is not open.
func (v *view) open(id string) *execution {
	if i := slices.IndexFunc(v.Executions, func(e execution) bool { return e.ID == id }); i >= 0 {
		return &v.Executions[i]
	}
	return nil
}

func (v *view) execution(id string) (store.Execution, error) {
	open := v.open(id)
	if open == nil {
		return store.Execution{}, notFound("execution", id)
	}
	found := store.Execution{ID: id, Kernel: open.Kernel}
	entries, err := v.span(open.Calls, 0, math.MaxInt64)
	if err != nil {
		return found, err
	}
	for _, e := range entries {
		made, err := v.call(e)
		if err != nil {
			return found, err
		}
		found.Calls = append(found.Calls, made)
	}
	slices.SortFunc(found.Calls, func(a, b store.Call) int { return cmp.Compare(a.Seq, b.Seq) })
	err = v.get(open.Notes, &found.Notes)
	return found, err
}

func (v *view) call(e entry) (store.Call, error) {
	var c call
	err := v.getBSON(e.Body, &c)
	return store.Call{Seq: c.Seq, Method: c.Method, Args: c.Args, Reply: c.Reply}, err
}

func (v *view) closeExecution(id string) {
	if open := v.open(id); open != nil {
		v.drop(open.Notes)
		v.end(open.Calls)
		v.Executions = slices.DeleteFunc(v.Executions, func(e execution) bool { return e.ID == id })
	}
}
