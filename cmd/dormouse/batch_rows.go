package main

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/chainfile"
	"github.com/dormouse/dormouse/internal/records"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// numericID is a variable that no placeholder can name. It marks a row whose id was a JSON number,
// since variables are text, and a program that joins the output to the input needs the number back.
const numericID = "id (a number)"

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
	var own struct{ ID any }
	if _, has := ownID(vars); has && json.Unmarshal(record.JSON, &own) == nil {
		if _, ok := own.ID.(float64); ok {
			vars[numericID] = "true"
		}
	}
	return starter.Row{Vars: vars}
}

// rowID is the row's own id, or else its number.
func rowID(row store.Run) any {
	switch id, has := ownID(row.Vars); {
	case !has:
		return row.Row
	case row.Vars[numericID] != "" && json.Valid([]byte(id)):
		return json.RawMessage(id)
	default:
		return id
	}
}

// ownID also takes a column that a spreadsheet heads ID or Id.
func ownID(vars api.Vars) (string, bool) {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(vars))) {
		if strings.EqualFold(name, "id") && vars[name] != "" {
			return vars[name], true
		}
	}
	return "", false
}
