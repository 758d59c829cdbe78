package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chain/chainfile"
	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/internal/text/records"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// runEach runs a chain for each row of a file.
func (a *cli) runEach(ctx context.Context, in api.ChainInput, f *chainFlags) error {
	file, err := records.Open(f.each, records.Options{Encoding: a.settings.Encoding, Sheet: f.sheet})
	if err != nil {
		return usagef("--each: %w", err)
	}
	defer file.Close()
	return a.attendBatch(ctx, in, file, f)
}

// readRows stores the pictures and PDFs that each row names before it yields the row.
func readRows(ctx context.Context, c *connection, id string, file *records.File, named *rowFiles) iter.Seq2[starter.Row, error] {
	return func(yield func(starter.Row, error) bool) {
		for record, err := range file.All() {
			if err != nil {
				yield(starter.Row{}, usagef("--each: %w", err))
				return
			}
			row, files := rowOf(record, named)
			_, err = attachment.Put(ctx, c.Store, store.RunBlobs(id), files...)
			if !yield(row, cmp.Or(ctx.Err(), err)) {
				return
			}
		}
	}
}

func rowOf(record records.Record, named *rowFiles) (starter.Row, []llm.Attachment) {
	vars, err := chainfile.RowVars(record)
	if err != nil {
		return starter.Row{Unreadable: err.Error()}, nil
	}
	files, err := named.attach(vars)
	if err != nil {
		return starter.Row{Unreadable: fmt.Sprintf("%s: %v", record.Place(), err)}, nil
	}
	// Variables are text, and a program that joins the output to the input needs a number back as one.
	var own struct{ ID json.RawMessage } // The key may be in any case.
	if json.Unmarshal(record.JSON, &own) != nil || string(own.ID) == "null" || string(own.ID) == `""` {
		own.ID = nil
	}
	return starter.Row{Vars: vars, Label: own.ID}, files
}

// rowID is the row's own id, or else its number.
func rowID(row store.Run) any {
	switch {
	case row.Label != nil:
		return row.Label
	case row.Vars["id"] != "": // It came in a workflow's input.
		return row.Vars["id"]
	}
	return row.Row
}
