// Package retention deletes data: all of one session, or whatever has ended long enough ago, and what
// nothing refers to. It sees to the store, Temporal's histories and one host's data folder.
package retention

import (
	"errors"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

// Keeper knows each place where data is kept.
type Keeper struct {
	Store store.Store
	// Temporal is nil only if it has no schedule that matters. Histories then stay.
	Temporal  client.Client
	Namespace string
	DataDir   string
	// Embedded says that the user has named no Temporal, so that it is the data folder's own.
	Embedded bool
}

func (k Keeper) starter() *starter.Client { return starter.New(k.Temporal, k.Store, starter.Options{}) }

func (k Keeper) withBench(use func(*kernel.Workbench) error) error {
	bench, err := kernel.New(kernel.Config{Dir: k.DataDir})
	if err != nil {
		return err
	}
	return errors.Join(use(bench), bench.Close())
}

// orGone is for a deletion that somebody else may have made first.
func orGone(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}
