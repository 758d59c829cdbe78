package mongo

import (
	"cmp"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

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
		return im.visit(thing{
			what:    fmt.Sprintf("template %q", template.Name),
			compare: func() error { return expect(template)(im.to.Template(im.ctx, template.Name)) },
			write:   func() error { return im.to.PutTemplate(im.ctx, template) },
		})
	})
	if err != nil {
		return err
	}
	return each(chains, func(chain api.Chain) error {
		return im.visit(thing{
			what:    fmt.Sprintf("chain %q", chain.Name),
			compare: func() error { return expect(chain)(im.to.Chain(im.ctx, chain.Name)) },
			write:   func() error { return im.to.PutChain(im.ctx, chain) },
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
	return im.visit(thing{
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
		after, im.Trajectories = page[len(page)-1].ID, im.Trajectories+len(page)
		err = each(page, func(run store.Trajectory) error {
			return im.visit(thing{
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
			after, im.Rows = page[len(page)-1].Row, im.Rows+len(page)
			beyond["$lte"] = after
		}
		err = im.visit(thing{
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
		if !ok || !alike(page[i], got) {
			return errDiffers
		}
		found++
	}
	if found < len(page) {
		return errAbsent
	}
	return nil
}
