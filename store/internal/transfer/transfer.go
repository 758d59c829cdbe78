// Package transfer names what one back end must tell another, beyond what a [store.Store] does, for
// a copy to behave as the original. It touches no database.
package transfer

import (
	"context"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/internal/retain"
)

// Source is a store that can be copied. Nobody may write to it meanwhile.
type Source interface {
	store.Store
	Catalog(ctx context.Context) (Catalog, error)
	Inventory(ctx context.Context, name string) (Inventory, error)
}

// Catalog lists what a store holds.
type Catalog struct {
	// Names are those under which a session, an inbox or a blob is kept.
	Names []string
	// Runs and Batches are the ids that have a run, and those that have rows.
	Runs, Batches []string
}

// Inventory lists what is kept under one name. It holds keys, and no content.
type Inventory struct {
	// Operations is in the order in which they were committed.
	Operations []Operation
	// ReadKeys are those of the messages that have been read.
	ReadKeys []string
	// LastMessage is at least the highest Seq that the inbox has handed out.
	LastMessage int64
	Executions  []string
	Blobs       []Blob
	Earlier     retain.Earlier
	Charges     []Charge
}

// Operation made the events in (After, After+Events].
type Operation struct {
	Op            string
	After, Events int64
}

// Blob says how long a blob stays. Package retain explains Mark.
type Blob struct {
	Hash   string
	Staged bool
	Mark   int64
}

// Charge is one payer's total.
type Charge struct {
	Payer string
	Total api.Usage
}
