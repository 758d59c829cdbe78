package main

import (
	"context"
	"encoding/json"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chainfile"
	"github.com/dormouse/dormouse/internal/records"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// runEach runs a chain for each row of a file.
func (a *app) runEach(ctx context.Context, in api.ChainInput, f *chainFlags) error {
	file, err := records.Open(f.each)
	if err != nil {
		return usagef("--each: %w", err)
	}
	defer file.Close()
	return a.attendBatch(ctx, in, func(yield func(starter.Row, error) bool) {
		for record, err := range file.All() {
			if err != nil {
				yield(starter.Row{}, usagef("--each: %w", err))
				return
			}
			if !yield(rowOf(record), ctx.Err()) {
				return
			}
		}
	}, f)
}

func rowOf(record records.Record) starter.Row {
	vars, err := chainfile.RowVars(record)
	if err != nil {
		return starter.Row{Unreadable: err.Error()}
	}
	// Variables are text, and a program that joins the output to the input needs a number back as one.
	var own struct{ ID json.RawMessage } // The key may be in any case.
	if json.Unmarshal(record.JSON, &own) != nil || string(own.ID) == "null" || string(own.ID) == `""` {
		own.ID = nil
	}
	return starter.Row{Vars: vars, Label: own.ID}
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
