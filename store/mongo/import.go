package mongo

import (
	"context"
	"errors"
	"fmt"
	"strings"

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
	_, err := s.walk(ctx, from, func(t thing) error {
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
	return s.walk(ctx, from, func(t thing) error {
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

// A thing is what an import copies in one step.
type thing struct {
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
	visit func(thing) error
}

// walk visits what a run needs before the run.
func (s *Store) walk(ctx context.Context, from transfer.Source, visit func(thing) error) (Imported, error) {
	catalog, err := from.Catalog(ctx)
	if err != nil {
		return Imported{}, err
	}
	im := &importer{ctx: ctx, from: from, to: s, visit: func(t thing) error {
		if err := visit(t); err != nil {
			return fmt.Errorf("%s: %w", t.what, err)
		}
		return nil
	}}
	err = inOrder(
		func() error { return each(catalog.Names, im.name) },
		im.library,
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
