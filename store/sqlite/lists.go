package sqlite

import (
	"context"
	"database/sql/driver"
	"strings"

	"modernc.org/sqlite"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/internal/listing"
)

// SQLite's own lower() and LIKE know only ASCII. No index or trigger may call this function, since other
// programs that open the file lack it.
func init() { sqlite.MustRegisterDeterministicScalarFunction("dormouse_finds", 6, finds) }

// finds takes a folded search, and a session's name, agent, model, reason and context.
func finds(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
	text := func(i int) string {
		value, _ := args[i].(string) // NULL is empty.
		return value
	}
	session := store.Session{
		Name:    text(1),
		Profile: store.Profile{Agent: text(2), Model: text(3), Context: api.Context(text(5))},
		State:   api.State{Reason: text(4)},
	}
	return strings.Contains(listing.Text(session), text(0)), nil
}

// ListSessions implements [store.Lists].
func (s *Store) ListSessions(ctx context.Context, filter store.SessionFilter, page store.Page) ([]store.Session, string, error) {
	place, err := listing.ParsePlace(page.Cursor)
	if err != nil {
		return nil, "", err
	}
	query, args := selectSessionNames(filter, place, listing.Want(page))
	found, err := read(ctx, s, func(c *conn) ([]store.Session, error) {
		names, err := collect(c, scanText, query, args...) // Only names are sorted, as a system prompt may be long.
		found := make([]store.Session, len(names))
		for i := 0; i < len(names) && err == nil; i++ {
			found[i], err = c.session(names[i])
		}
		return found, err
	})
	if err != nil {
		return nil, "", err
	}
	found, next := listing.Cut(found, page, listing.SessionCursor(filter))
	return found, next, nil
}

func selectSessionNames(f store.SessionFilter, place listing.Place, limit int) (query string, args []any) {
	order := "created_at"
	if f.ByUpdate {
		order = "updated_at"
	}
	// CROSS JOIN fixes which table leads. A session has few children, and any other list is read in its order.
	query = "SELECT session FROM sessions CROSS JOIN profiles USING (session)"
	if f.Parent != "" {
		query = "SELECT session FROM profiles CROSS JOIN sessions USING (session)"
	}
	add := func(clause string, values ...any) {
		query += " " + clause
		args = append(args, values...)
	}
	add("WHERE ("+order+", sessions.session) < (?, ?)", place.Nanos, place.Name)
	if len(f.Statuses) > 0 {
		add("AND state ->> 'status' IN (SELECT value FROM json_each(?))", asJSON{f.Statuses})
	}
	if f.Agent != "" {
		add("AND agent = ?", f.Agent)
	}
	if f.Parent != "" {
		add("AND parent = ? AND parent != ''", f.Parent)
	}
	if f.Search != "" {
		add("AND dormouse_finds(?, session, agent, model, state ->> 'reason', context)", listing.Fold(f.Search))
	}
	add("ORDER BY "+order+" DESC, sessions.session DESC LIMIT ? + 0", limit)
	return query, args
}

// ListRuns implements [store.Lists].
func (s *Store) ListRuns(ctx context.Context, kind store.RunKind, page store.Page) ([]store.RunSummary, string, error) {
	place, err := listing.ParsePlace(page.Cursor)
	if err != nil {
		return nil, "", err
	}
	from := map[store.RunKind]string{
		store.RunsAll:     "runs_by_age WHERE",
		store.RunsSingle:  "runs_by_age WHERE summary ->> 'batch' IS NULL AND",
		store.RunsBatches: "batches_by_age WHERE summary ->> 'batch' AND",
	}[kind]
	found, err := read(ctx, s, func(c *conn) ([]store.RunSummary, error) {
		return collect(c, scanJSON[store.RunSummary], `
			SELECT summary FROM runs INDEXED BY `+from+` row = 0 AND (created_at, id) < (?, ?)
			ORDER BY created_at DESC, id DESC LIMIT ? + 0`, place.Nanos, place.Name, listing.Want(page))
	})
	found, next := listing.Cut(found, page, func(run store.RunSummary) string { return listing.Cursor(run.CreatedAt, run.ID) })
	return found, next, err
}

// ListRows implements [store.Lists].
func (s *Store) ListRows(ctx context.Context, id string, statuses []api.Status, page store.Page) ([]store.Run, string, error) {
	after, err := listing.ParseRow(page.Cursor)
	if err != nil {
		return nil, "", err
	}
	query, args := `SELECT row, octet_length(body) FROM runs CROSS JOIN run_bodies USING (id, row) WHERE id = ? AND runs.row > ?`, []any{id, after}
	if len(statuses) > 0 {
		query += ` AND status IN (SELECT value FROM json_each(?))`
		args = append(args, asJSON{listing.RowStatuses(statuses)})
	}
	var next string
	rows, err := read(ctx, s, func(c *conn) (rows []store.Run, _ error) {
		next = ""
		found, err := collect(c, scanRowSize, query+` ORDER BY runs.row LIMIT ? + 0`, append(args, listing.Want(page))...)
		if err != nil {
			return nil, err
		}
		size := 0
		for _, one := range found {
			if len(rows) > 0 && (len(rows) == page.Limit || size >= pageBytes) {
				next = listing.RowCursor(rows[len(rows)-1])
				break
			}
			row, err := c.run(store.RunKey{ID: id, Row: one.row})
			if err != nil {
				return nil, err
			}
			rows = append(rows, row)
			size += one.bytes
		}
		return rows, nil
	})
	return rows, next, err
}

type rowSize struct{ row, bytes int }

func scanRowSize(row scanner) (size rowSize, err error) {
	err = row.Scan(&size.row, &size.bytes)
	return size, err
}
