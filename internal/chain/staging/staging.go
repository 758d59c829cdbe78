// Package staging is the form in which a client leaves a batch's rows in the store for a worker. It reads and
// writes nothing itself, and its JSON is stored.
package staging

import (
	"encoding/json"
	"maps"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// Upload is a batch's input, on its way from a client to a worker. Only the workflow that has won the
// id, and accepted the input, makes rows of it. So a start that loses or is refused alters no row.
// It is a blob, as JSON, under the [store.RunBlobs] of the batch's [UploadID].
type Upload struct {
	Input api.ChainInput `json:"input"`
	// Parts names blobs beside it. Joined, they hold the JSON of each of its Rows [RowInput]s.
	Parts []string `json:"parts"`
	Rows  int      `json:"rows"`
	// Keyed means that each row has a Key, and no two the same.
	Keyed bool `json:"keyed,omitempty"`
}

// UploadID is the id that a batch's uploads are kept and deleted under. No run can have it.
func UploadID(id string) string { return id + "\tupload" }

// RowInput is what a row is given.
type RowInput struct {
	Vars       api.Vars
	Label      json.RawMessage `json:",omitempty"`
	Unreadable string
	Key        string `json:",omitempty"`
}

// Matches reports whether a stored row was given the same.
func (in RowInput) Matches(row store.Run) bool {
	return in.Key == row.Key && in.Unreadable == row.Unreadable && maps.Equal(in.Vars, row.Vars)
}
