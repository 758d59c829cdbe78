// Package listing has the rules of [store.Lists] that the back ends share: what a search looks at, and
// how a place in a list is written. It reads no database.
package listing

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/internal/job/limits"
	"github.com/dormouse/dormouse/store"
)

// Fold gives the same text for any two that differ only in case.
func Fold(text string) string { return strings.ToLower(strings.ToUpper(text)) }

// Text is all that a search looks at in a session, folded.
func Text(s store.Session) string {
	parts := []string{s.Name, s.Agent, s.Model, s.Reason}
	if !s.Context.IsEmpty() {
		parts = append(parts, slices.Sorted(maps.Values(s.Context.Values()))...)
	}
	return Fold(strings.Join(parts, "\n"))
}

// Picks reports whether a session passes a filter.
func Picks(f store.SessionFilter, s store.Session) bool {
	return (len(f.Statuses) == 0 || slices.Contains(f.Statuses, s.Status)) &&
		(f.Agent == "" || f.Agent == s.Agent) && (f.Parent == "" || f.Parent == s.Parent) &&
		(f.Search == "" || strings.Contains(Text(s), Fold(f.Search)))
}

// Place is where a record stands in a list that has the newest first. Its name settles a tie.
type Place struct {
	Nanos int64
	Name  string
}

// ParsePlace reads what [Cursor] wrote. With no cursor, the place is ahead of every record.
func ParsePlace(cursor string) (Place, error) {
	if cursor == "" {
		return Place{Nanos: math.MaxInt64}, nil
	}
	digits, name, both := strings.Cut(cursor, " ")
	nanos, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || !both {
		return Place{}, limits.ErrCursor
	}
	return Place{nanos, name}, nil
}

// Cursor writes a [Place].
func Cursor(at time.Time, name string) string {
	return strconv.FormatInt(at.UnixNano(), 10) + " " + name
}

// SessionCursor returns what gives a session's place in the filter's order.
func SessionCursor(f store.SessionFilter) func(store.Session) string {
	if f.ByUpdate {
		return func(s store.Session) string { return Cursor(s.UpdatedAt, s.Name) }
	}
	return func(s store.Session) string { return Cursor(s.CreatedAt, s.Name) }
}

// RowCursor writes the place after a row.
func RowCursor(row store.Run) string { return strconv.Itoa(row.Row) }

// ParseRow reads what [RowCursor] wrote. With no cursor, it returns 0.
func ParseRow(cursor string) (int, error) {
	if cursor == "" {
		return 0, nil
	}
	row, err := strconv.Atoi(cursor)
	if err != nil || row < 0 {
		return 0, limits.ErrCursor
	}
	return row, nil
}

// RowStatuses returns the statuses as rows may have them stored: one that is pending may have none.
func RowStatuses(statuses []api.Status) []api.Status {
	if slices.Contains(statuses, api.StatusPending) {
		return append(slices.Clip(statuses), "")
	}
	return statuses
}

// Want is how many records to read for a page: one more than it holds, which shows that there is a next.
func Want(page store.Page) int {
	if page.Limit <= 0 || page.Limit >= math.MaxInt32 {
		return math.MaxInt32
	}
	return page.Limit + 1
}

// Cut returns a page of the records that [Want] asked for, and the next page's cursor.
func Cut[T any](records []T, page store.Page, cursor func(T) string) ([]T, string) {
	if page.Limit <= 0 || len(records) <= page.Limit {
		return records, ""
	}
	return records[:page.Limit], cursor(records[page.Limit-1])
}
