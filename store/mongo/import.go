package mongo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/internal/transfer"
)

// ErrOccupied means that the store holds other data under a name that was to be imported.
var ErrOccupied = errors.New("it holds other data of the same names")

// Imported counts what [Store.Import] has verified, whether that call or an earlier one copied it.
type Imported struct {
	Sessions     int `json:"sessions"`
	Templates    int `json:"templates"`
	Chains       int `json:"chains"`
	Runs         int `json:"runs"`
	Rows         int `json:"rows"`
	Trajectories int `json:"react_runs"`
}

// Import copies all of a SQLite store but its leases and its identity, so that open workflows can go
// on against this one. It reads each thing back. Nobody may write to either store meanwhile.
//
// If this store holds something else under one of the source's names, Import writes nothing and returns
// [ErrOccupied]. What it holds already, and just as the source does, is passed over. So an import
// that was cut short can be run again.
func (s *Store) Import(ctx context.Context, from transfer.Source) (Imported, error) {
	const named = 5 // in the error
	var taken []string
	_, err := s.walk(ctx, from, func(t importItem) error {
		err := t.compare()
		if errors.Is(err, errDiffers) {
			taken = append(taken, t.what)
		} else if !errors.Is(err, errAbsent) {
			return err
		}
		return nil
	})
	if err != nil {
		return Imported{}, err
	}
	if len(taken) > named {
		taken = append(taken[:named], fmt.Sprintf("and %d more", len(taken)-named))
	}
	if len(taken) > 0 {
		return Imported{}, fmt.Errorf("store %s: %w (%s): choose another database, or remove those from this one", s.name, ErrOccupied, strings.Join(taken, ", "))
	}
	return s.walk(ctx, from, func(t importItem) error {
		if err := t.compare(); !errors.Is(err, errAbsent) {
			return err
		}
		if err := t.write(); err != nil {
			return s.explain(err)
		}
		if err := t.compare(); err != nil {
			return fmt.Errorf("read back: %w", err)
		}
		return nil
	})
}

// An importItem is what an import copies in one step.
type importItem struct {
	what string
	// compare returns nil if the target has it as the source does, or else errAbsent or errDiffers.
	compare func() error
	// write may find what an earlier attempt left, as long as that is errAbsent to compare.
	write func() error
}

// An importer is one pass over a source.
type importer struct {
	Imported
	ctx   context.Context
	from  transfer.Source
	to    *Store
	visit func(importItem) error
}

// walk visits what a run needs before the run.
func (s *Store) walk(ctx context.Context, from transfer.Source, visit func(importItem) error) (Imported, error) {
	catalog, err := from.Catalog(ctx)
	if err != nil {
		return Imported{}, err
	}
	im := &importer{ctx: ctx, from: from, to: s, visit: func(t importItem) error {
		if err := visit(t); err != nil {
			return fmt.Errorf("%s: %w", t.what, err)
		}
		return nil
	}}
	err = inOrder(
		func() error { return each(catalog.Names, im.name) },
		im.library,
		im.agents,
		func() error { return each(catalog.Batches, im.rows) },
		func() error { return each(catalog.Runs, im.run) },
		im.trajectories,
	)
	return im.Imported, err
}

// each stops at the first failure.
func each[T any](all []T, do func(T) error) error {
	for _, one := range all {
		if err := do(one); err != nil {
			return err
		}
	}
	return nil
}

func inOrder(steps ...func() error) error {
	return each(steps, func(step func() error) error { return step() })
}

func (im *importer) library() error {
	templates, err := im.from.Templates(im.ctx)
	if err != nil {
		return err
	}
	chains, err := im.from.Chains(im.ctx)
	if err != nil {
		return err
	}
	im.Templates, im.Chains = len(templates), len(chains)
	err = each(templates, func(template api.Template) error {
		return im.visit(importItem{
			what:    fmt.Sprintf("template %q", template.Name),
			compare: func() error { return expect(template)(im.to.Template(im.ctx, template.Name)) },
			write:   func() error { return im.to.PutTemplate(im.ctx, template) },
		})
	})
	if err != nil {
		return err
	}
	return each(chains, func(chain api.Chain) error {
		return im.visit(importItem{
			what:    fmt.Sprintf("chain %q", chain.Name),
			compare: func() error { return expect(chain)(im.to.Chain(im.ctx, chain.Name)) },
			write:   func() error { return im.to.PutChain(im.ctx, chain) },
		})
	})
}

func (im *importer) agents() error {
	agents, err := im.from.Agents(im.ctx)
	if err != nil {
		return err
	}
	return each(agents, func(agent store.Agent) error {
		return im.visit(importItem{
			what:    fmt.Sprintf("agent %q", agent.Name),
			compare: func() error { return expect(agent)(im.to.Agent(im.ctx, agent.Name)) },
			write:   func() error { return im.to.PutAgent(im.ctx, agent) },
		})
	})
}

func (im *importer) run(id string) error {
	run, err := im.from.Run(im.ctx, store.RunKey{ID: id})
	if err != nil {
		return err
	}
	im.Runs++
	r := im.to.runRecord(run.RunKey)
	return im.visit(importItem{
		what:    fmt.Sprintf("run %q", id),
		compare: func() error { return expect(run)(im.to.Run(im.ctx, run.RunKey)) },
		write:   func() error { return im.insert(r, run, runShape(id, run, r)) },
	})
}

func (im *importer) trajectories() error {
	for after := ""; ; {
		page, err := im.from.Trajectories(im.ctx, after, rowsAtOnce)
		if err != nil || len(page) == 0 {
			return err
		}
		after = page[len(page)-1].ID
		im.Trajectories += len(page)
		err = each(page, func(run store.Trajectory) error {
			return im.visit(importItem{
				what:    fmt.Sprintf("%s %q", trajectoryKind, run.ID),
				compare: func() error { return expect(run)(im.to.Trajectory(im.ctx, run.ID)) },
				write:   func() error { return im.insert(namedRecord(im.to.trajectories, run.ID), run, trajectoryShape(run.ID)) },
			})
		})
		if err != nil {
			return err
		}
	}
}

// insert goes round the store's own writers, which would set the times.
func (im *importer) insert(r record, content any, around shape) error {
	body, err := encode(content)
	if err != nil {
		return err
	}
	return im.to.put(im.ctx, r, body, around)
}

func (im *importer) rows(id string) error {
	for after := 0; ; {
		page, err := im.from.Rows(im.ctx, id, after, rowsAtOnce)
		if err != nil {
			return err
		}
		beyond := bson.M{"$gt": after} // With no page, the target must have no more rows either.
		if len(page) > 0 {
			after = page[len(page)-1].Row
			im.Rows += len(page)
			beyond["$lte"] = after
		}
		err = im.visit(importItem{
			what:    fmt.Sprintf("rows of run %q", id),
			compare: func() error { return im.compareRows(page, bson.M{"run": id, "row": beyond}) },
			write:   func() error { return im.to.addRows(im.ctx, page) },
		})
		if err != nil || len(page) == 0 {
			return err
		}
	}
}

func (im *importer) compareRows(page []store.Run, filter bson.M) error {
	found := 0
	for raw, err := range find[bson.Raw](im.ctx, im.to.rows, filter, sorted("row")) {
		if err != nil {
			return im.to.explain(err)
		}
		got, err := im.to.row(im.ctx, raw)
		if err != nil {
			return im.to.explain(err)
		}
		i, ok := slices.BinarySearchFunc(page, got.Row, func(r store.Run, row int) int { return cmp.Compare(r.Row, row) })
		if !ok || !equalAsJSON(page[i], got) {
			return errDiffers
		}
		found++
	}
	if found < len(page) {
		return errAbsent
	}
	return nil
}
