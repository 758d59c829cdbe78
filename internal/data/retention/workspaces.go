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
// identity. The file lists the workspaces that were there first and that the store did not know. Only
// if there is no other store can any other workspace be taken for that store's.
const storesDir = "stores"

// Meet records that a worker uses the store on this data folder. It comes before the worker's first cell.
func (k Keeper) Meet(ctx context.Context) error {
	file, err := k.recordFile(ctx)
	if err != nil {
		return err
	}
	if _, err := os.Stat(file); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	strangers, err := k.unknownWorkspaces(ctx)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(k.DataDir, ".store-") // Half a list would give the other half away.
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(strings.Join(slices.Sorted(maps.Keys(strangers)), "\n"))
	if err := cmp.Or(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), file)
}

// Part undoes [Keeper.Meet], for a store whose sessions have moved to another.
func (k Keeper) Part(ctx context.Context) error {
	file, err := k.recordFile(ctx)
	if err != nil {
		return err
	}
	return os.RemoveAll(file)
}

func (k Keeper) recordFile(ctx context.Context) (string, error) {
	identity, err := k.Store.Identity(ctx)
	if err == nil && (!filepath.IsLocal(identity) || strings.ContainsAny(identity, "./")) {
		err = fmt.Errorf("the store's identity, %.40q, is not one that dormouse made", identity)
	}
	return filepath.Join(k.DataDir, storesDir, identity), err
}

// unknownWorkspaces looks at the disk first: a session is in the store before it has a folder.
func (k Keeper) unknownWorkspaces(ctx context.Context) (changed map[string]time.Time, _ error) {
	err := k.withBench(func(bench *kernel.Workbench) (err error) {
		changed, err = bench.Workspaces()
		return err
	})
	if err != nil || len(changed) == 0 {
		return nil, err
	}
	rows, err := k.Store.Sessions(ctx)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		delete(changed, row.ID)
	}
	return changed, nil
}

func (p *pass) workspaces(ctx context.Context) error {
	unknown, err := p.unknownWorkspaces(ctx)
	if err != nil || len(unknown) == 0 {
		return err
	}
	file, err := p.recordFile(ctx)
	if err != nil {
		return err
	}
	strangers, err := os.ReadFile(file)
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
	for id := range strings.SplitSeq(string(strangers), "\n") {
		delete(unknown, id)
	}
	return p.withBench(func(bench *kernel.Workbench) error {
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
