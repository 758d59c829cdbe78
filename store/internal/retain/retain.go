// Package retain decides which of a session's earlier snapshots a store keeps, and for how long their
// blobs stay. It touches no database.
//
// No blob has a count of its users. Each save takes the blobs that the newest earlier snapshot needs
// and the new one does not, and marks them with that earlier snapshot's Seq. So whatever an earlier
// snapshot needs is either needed by the latest too, or has a mark at least as high as its Seq, and
// a staged blob can go once the latest does not need it and its mark is below the [Earlier.Floor].
// A save thus reads two snapshots at most, however many are kept.
package retain

import (
	"math"

	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// Entry stands for an earlier snapshot.
type Entry struct {
	store.Age
	// Bytes is its own size, and that of the staged blobs which the snapshot after it does not need.
	Bytes int64 `json:"bytes"`
}

// Earlier lists a session's earlier snapshots, oldest first.
type Earlier []Entry

// Takes reports whether the latest snapshot joins the earlier ones when next is saved. A second
// snapshot of the same cell only replaces the first.
func Takes(latest, next store.Snapshot) bool {
	seq := latest.Age().Seq()
	return next.KeepEarlier && 0 < seq && seq < next.Age().Seq()
}

// Leaving returns the blobs to mark: those that the newest earlier snapshot needs, and next does not.
func Leaving(newest store.Snapshot, needed map[string]bool) []string {
	hashes := []string{}
	for hash := range newest.Blobs() {
		if !needed[hash] {
			hashes = append(hashes, hash)
		}
	}
	return hashes
}

// Trim returns the newest entries that fit in the limits.
func (s Earlier) Trim() Earlier {
	var bytes int64
	for kept := range s {
		bytes += s[len(s)-1-kept].Bytes
		if bytes > limits.MaxEarlierBytes || kept == limits.MaxEarlierSnapshots {
			return s[len(s)-kept:]
		}
	}
	return s
}

// Precedes reports whether these snapshots are to be kept under next: there are some, and all are earlier.
func (s Earlier) Precedes(next store.Snapshot) bool {
	return next.KeepEarlier && len(s) > 0 && s[len(s)-1].Seq() < next.Age().Seq()
}

// Floor is the lowest mark that keeps a blob.
func (s Earlier) Floor() int64 {
	if len(s) == 0 {
		return math.MaxInt64
	}
	return s[0].Seq()
}

// Ages returns the entries' ages.
func (s Earlier) Ages() []store.Age {
	ages := make([]store.Age, len(s))
	for i, entry := range s {
		ages[i] = entry.Age
	}
	return ages
}

// ByHash returns a snapshot's new blobs by their hashes. That is slow, so a store calls it before it begins to write.
func ByHash(blobs [][]byte) map[string][]byte {
	hashed := make(map[string][]byte, len(blobs))
	for _, data := range blobs {
		hashed[store.BlobHash(data)] = data
	}
	return hashed
}
