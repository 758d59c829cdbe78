package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dormouse/dormouse/internal/kernel"
)

// storesDir, in a data folder, has a file for each store that its workers have used, under the store's
// identity. The file lists the workspaces that were there first and that the store did not know. A prune
// deletes a workspace with no session only if it is not on that list, and the folder has had no other store.
const storesDir = "stores"

// RegisterStore records that a worker uses the store on this data folder. It must be called before the worker's first cell.
func (d Deleter) RegisterStore(ctx context.Context) error {
	file, err := d.recordFile(ctx)
	if err != nil {
		return err
	}
	if _, err := os.Stat(file); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	foreign, err := d.unknownWorkspaces(ctx)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(d.DataDir, ".store-") // With half of the list, a prune would delete the other half's workspaces.
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(strings.Join(slices.Sorted(maps.Keys(foreign)), "\n"))
	if err := cmp.Or(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), file)
}

// UnregisterStore undoes [Deleter.RegisterStore], for a store whose sessions have moved to another.
func (d Deleter) UnregisterStore(ctx context.Context) error {
	file, err := d.recordFile(ctx)
	if err != nil {
		return err
	}
	return os.RemoveAll(file)
}

func (d Deleter) recordFile(ctx context.Context) (string, error) {
	identity, err := d.Store.Identity(ctx)
	if err == nil && (!filepath.IsLocal(identity) || strings.ContainsAny(identity, "./")) {
		err = fmt.Errorf("the store's identity, %.40q, is not one that dormouse made", identity)
	}
	return filepath.Join(d.DataDir, storesDir, identity), err
}

// unknownWorkspaces returns when each workspace that is of no session of the store last changed. It looks at
// the disk first, since a session is in the store before it has a folder.
func (d Deleter) unknownWorkspaces(ctx context.Context) (changed map[string]time.Time, _ error) {
	err := d.withWorkbench(func(bench *kernel.Workbench) (err error) {
		changed, err = bench.Workspaces()
		return err
	})
	if err != nil || len(changed) == 0 {
		return nil, err
	}
	rows, err := d.Store.Sessions(ctx)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		delete(changed, row.ID)
	}
	return changed, nil
}

func (p *pruning) workspaces(ctx context.Context) error {
	unknown, err := p.unknownWorkspaces(ctx)
	if err != nil || len(unknown) == 0 {
		return err
	}
	file, err := p.recordFile(ctx)
	if err != nil {
		return err
	}
	foreign, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		p.Note = "workspaces were left alone, as no worker has used this store on " + p.DataDir + ": check --store"
		return nil
	} else if err != nil {
		return err
	}
	if stores, err := os.ReadDir(filepath.Dir(file)); err != nil || len(stores) > 1 {
		p.Note = fmt.Sprintf("workspaces were left alone, as this data folder has served several stores: "+
			"with its workers stopped, delete %s to start afresh, which keeps the other stores' workspaces", filepath.Dir(file))
		return err
	}
	for id := range strings.SplitSeq(string(foreign), "\n") {
		delete(unknown, id)
	}
	return p.withWorkbench(func(bench *kernel.Workbench) error {
		for _, id := range slices.Sorted(maps.Keys(unknown)) {
			if !unknown[id].Before(p.ended) {
				continue
			}
			if !p.dryRun {
				if err := bench.Remove(ctx, id); err != nil {
					return err
				}
			}
			p.Workspaces = append(p.Workspaces, id)
		}
		return nil
	})
}
