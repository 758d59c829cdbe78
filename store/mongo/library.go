package mongo

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

// PutTemplate implements [store.Library].
func (s *Store) PutTemplate(ctx context.Context, template api.Template) error {
	body, stored, err := roundTrip(template)
	if err != nil {
		return fmt.Errorf("template %q: %w", template.Name, err)
	}
	return s.putNamed(ctx, namedRecord(s.templates, template.Name), body, func(earlier bson.Raw, m mark) bson.D {
		return fit(m, func(c cut) bson.D { return over(earlier, c.templateKeys(stored)) })
	})
}

// Template implements [store.Library]. It returns [store.ErrDamaged] for another program's document
// that is no template.
func (s *Store) Template(ctx context.Context, name string) (api.Template, error) {
	template, err := s.template(ctx, name)
	return template, s.explain(err)
}

// Templates implements [store.Library]. One that cannot be read has only its name, and a description
// that says why.
func (s *Store) Templates(ctx context.Context) ([]api.Template, error) {
	return list(ctx, s, s.templates, func(name string) (api.Template, error) {
		template, err := s.template(ctx, name)
		if errors.Is(err, store.ErrDamaged) {
			return api.Template{Name: name, Description: err.Error()}, nil
		}
		return template, err
	})
}

// DeleteTemplate implements [store.Library].
func (s *Store) DeleteTemplate(ctx context.Context, name string) error {
	return s.deleteNamed(ctx, s.templates, "template", name)
}

// PutChain implements [store.Library].
func (s *Store) PutChain(ctx context.Context, chain api.Chain) error {
	return putOwn(ctx, s, s.chains, "chain", chain.Name, chain)
}

// Chain implements [store.Library].
func (s *Store) Chain(ctx context.Context, name string) (api.Chain, error) {
	chain, err := getOwn[api.Chain](ctx, s, s.chains, "chain", name)
	return chain, s.explain(err)
}

// Chains implements [store.Library].
func (s *Store) Chains(ctx context.Context) ([]api.Chain, error) {
	return listOwn[api.Chain](ctx, s, s.chains, "chain")
}

// DeleteChain implements [store.Library].
func (s *Store) DeleteChain(ctx context.Context, name string) error {
	return s.deleteNamed(ctx, s.chains, "chain", name)
}

// PutAgent implements [store.Library].
func (s *Store) PutAgent(ctx context.Context, agent store.Agent) error {
	return putOwn(ctx, s, s.agents, "agent", agent.Name, agent)
}

// Agent implements [store.Library].
func (s *Store) Agent(ctx context.Context, name string) (store.Agent, error) {
	agent, err := getOwn[store.Agent](ctx, s, s.agents, "agent", name)
	return agent, s.explain(err)
}

// Agents implements [store.Library].
func (s *Store) Agents(ctx context.Context) ([]store.Agent, error) {
	return listOwn[store.Agent](ctx, s, s.agents, "agent")
}

// DeleteAgent implements [store.Library].
func (s *Store) DeleteAgent(ctx context.Context, name string) error {
	return s.deleteNamed(ctx, s.agents, "agent", name)
}

// putOwn, getOwn and listOwn are for a collection that no other program shares, as it does the templates.
func putOwn[T any](ctx context.Context, s *Store, in *driver.Collection, kind, name string, value T) error {
	body, _, err := roundTrip(value)
	if err != nil {
		return fmt.Errorf("%s %q: %w", kind, name, err)
	}
	return s.putNamed(ctx, namedRecord(in, name), body, func(_ bson.Raw, m mark) bson.D {
		return bson.D{{Key: "name", Value: name}, {Key: markKey, Value: m}}
	})
}

func getOwn[T any](ctx context.Context, s *Store, in *driver.Collection, kind, name string) (T, error) {
	return retry(func() (value T, _ error) {
		r, err := namedRecord(in, name).fetch(ctx)
		if err != nil {
			return value, err
		} else if !r.isOurs() {
			return value, notFound(kind, name)
		}
		err = s.loadJSON(ctx, r.space, r.mark.Body, &value)
		return value, err
	})
}

func listOwn[T any](ctx context.Context, s *Store, in *driver.Collection, kind string) ([]T, error) {
	return list(ctx, s, in, func(name string) (T, error) { return getOwn[T](ctx, s, in, kind, name) })
}

func (s *Store) template(ctx context.Context, name string) (api.Template, error) {
	return retry(func() (template api.Template, _ error) {
		r, err := namedRecord(s.templates, name).fetch(ctx)
		if err != nil {
			return template, err
		} else if r.raw == nil {
			return template, notFound("template", name)
		}
		keys := templateKeys
		if r.isOurs() {
			if err := s.loadJSON(ctx, r.space, r.mark.Body, &template); err != nil {
				return template, err
			}
			keys = editedKeys(&template, r)
		}
		if len(keys) > 0 {
			if err := readKeys(r.raw, keys, &template); err != nil {
				return template, fmt.Errorf("template %q is %w: %s", name, store.ErrDamaged, unreadable(s.templates.Name(), err))
			}
		}
		return template, nil
	})
}

// editedKeys lists the keys of our template's document that have been changed by hand. An optional
// one may have been removed, so it clears those.
func editedKeys(template *api.Template, r record) (keys []string) {
	for _, e := range cut(r.mark.Cut).templateKeys(*template) {
		written, _ := e.Value.(string)
		found := r.raw.Lookup(e.Key)
		if text, isText := found.StringValueOK(); isText && text == written || found.IsZero() && e.Value == nil {
			continue
		}
		keys = append(keys, e.Key)
		switch e.Key {
		case "user_prompt_id":
			template.UserPromptID = ""
		case "system_prompt_id":
			template.SystemPromptID = ""
		case "mcp_tools":
			template.MCPTools = nil
		}
	}
	return keys
}

func (s *Store) putNamed(ctx context.Context, r record, body []byte, around func(earlier bson.Raw, m mark) bson.D) error {
	_, err := retryLocked(ctx, s.locks, r.space, func() (any, error) {
		r, err := r.fetch(ctx)
		if err != nil {
			return nil, err
		}
		return nil, s.put(ctx, r, body, func(m mark) any { return around(r.raw, m) })
	})
	return s.explain(err)
}

func (s *Store) deleteNamed(ctx context.Context, in *driver.Collection, kind, name string) error {
	found, err := s.remove(ctx, namedRecord(in, name))
	if err == nil && !found {
		err = notFound(kind, name)
	}
	return s.explain(err)
}

// list gets each record of a collection, in order of name. A document with no name is no record.
func list[T any](ctx context.Context, s *Store, in *driver.Collection, get func(name string) (T, error)) (all []T, _ error) {
	var names []string
	for document, err := range find[bson.Raw](ctx, in, bson.M{}, sorted("name").SetProjection(bson.M{"name": 1})) {
		if err != nil {
			return nil, s.explain(err)
		}
		if name, ok := document.Lookup("name").StringValueOK(); ok {
			names = append(names, name)
		}
	}
	for _, name := range slices.Compact(names) {
		if item, err := get(name); err == nil {
			all = append(all, item)
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, s.explain(err)
		}
	}
	return all, nil
}
