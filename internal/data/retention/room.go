package retention

import (
	"context"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/kernel/disk"
)

// roomToRemove is about what an engine needs to start, and the databases to delete a session.
const roomToRemove = 4 << 20

// TooFullToRemove reports whether [Keeper.RemoveSession] needs [Keeper.RemoveFolders] to come first.
func TooFullToRemove(dataDir string) bool { return disk.Of(dataDir).Free < roomToRemove }

// RemoveFolders ends a session's kernels on this host and deletes its files, which takes no room.
func (k Keeper) RemoveFolders(ctx context.Context, name string) error {
	row, err := k.Store.Session(ctx, name)
	if err != nil {
		return orGone(err)
	}
	return k.withBench(func(bench *kernel.Workbench) error { return bench.Remove(ctx, row.ID) })
}
