package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// PutTemplate implements [store.Library].
func (s *Store) PutTemplate(ctx context.Context, template api.Template) error {
	return templates.put(ctx, s, template.Name, template)
}

// Template implements [store.Library].
func (s *Store) Template(ctx context.Context, name string) (api.Template, error) {
	return templates.get(ctx, s, name)
}

// Templates implements [store.Library].
func (s *Store) Templates(ctx context.Context) ([]api.Template, error) { return templates.list(ctx, s) }

// DeleteTemplate implements [store.Library].
func (s *Store) DeleteTemplate(ctx context.Context, name string) error {
	return templates.delete(ctx, s, name)
}

// PutChain implements [store.Library].
func (s *Store) PutChain(ctx context.Context, chain api.Chain) error {
	return chains.put(ctx, s, chain.Name, chain)
}

// Chain implements [store.Library].
func (s *Store) Chain(ctx context.Context, name string) (api.Chain, error) {
	return chains.get(ctx, s, name)
}

// Chains implements [store.Library].
func (s *Store) Chains(ctx context.Context) ([]api.Chain, error) { return chains.list(ctx, s) }

// DeleteChain implements [store.Library].
func (s *Store) DeleteChain(ctx context.Context, name string) error {
	return chains.delete(ctx, s, name)
}

// PutAgent implements [store.Library].
func (s *Store) PutAgent(ctx context.Context, agent store.Agent) error {
	return agents.put(ctx, s, agent.Name, agent)
}

// Agent implements [store.Library].
func (s *Store) Agent(ctx context.Context, name string) (store.Agent, error) {
	return agents.get(ctx, s, name)
}

// Agents implements [store.Library].
func (s *Store) Agents(ctx context.Context) ([]store.Agent, error) { return agents.list(ctx, s) }

// DeleteAgent implements [store.Library].
func (s *Store) DeleteAgent(ctx context.Context, name string) error {
	return agents.delete(ctx, s, name)
}

// libraryTable is a table of values by name.
type libraryTable[T any] struct{ table, kind string }

var (
	templates = libraryTable[api.Template]{"templates", "template"}
	chains    = libraryTable[api.Chain]{"chains", "chain"}
	agents    = libraryTable[store.Agent]{"agents", "agent"}
)

func (t libraryTable[T]) put(ctx context.Context, s *Store, name string, value T) error {
	body, err := encode(value)
	if err == nil {
		err = json.Unmarshal([]byte(body), new(T)) // Reading is strict, and one bad value would spoil the list.
	}
	if err != nil {
		return fmt.Errorf("%s %q: %w", t.kind, name, err)
	}
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		return c.exec(`INSERT INTO `+t.table+` (name, body) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET body = ?2`, name, body)
	})
}

func (t libraryTable[T]) get(ctx context.Context, s *Store, name string) (T, error) {
	return read(ctx, s, func(c *conn) (T, error) {
		value, err := scanJSON[T](c.row(`SELECT body FROM `+t.table+` WHERE name = ?`, name))
		return value, orNotFound(err, t.kind, name)
	})
}

func (t libraryTable[T]) list(ctx context.Context, s *Store) ([]T, error) {
	return read(ctx, s, func(c *conn) ([]T, error) {
		return collect(c, scanJSON[T], `SELECT body FROM `+t.table+` ORDER BY name`)
	})
}

func (t libraryTable[T]) delete(ctx context.Context, s *Store, name string) error {
	return s.write(ctx, survivesPowerCut, func(c *conn) error {
		deleted, err := c.change(`DELETE FROM `+t.table+` WHERE name = ?`, name)
		if err == nil && !deleted {
			return orNotFound(sql.ErrNoRows, t.kind, name)
		}
		return err
	})
}
