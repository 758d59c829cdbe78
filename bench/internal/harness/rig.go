// Package harness holds what the benchmarks share: an engine with its clients, and the floor. It
// times nothing and prints nothing.
package harness

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
	"github.com/dormouse/dormouse/store/sqlite"
)

// Rig is `dormouse serve` on a new data folder, and clients of it.
type Rig struct {
	*testenv.Engine
	Temporal client.Client
	Agents   *starter.Client
	Store    store.Store
}

// Start starts a rig whose model, openai/instant, is at the URL. The caller closes it.
func Start(ctx context.Context, modelURL string, options testenv.Options) (*Rig, error) {
	options.Args = append([]string{"--model", "openai/instant"}, options.Args...)
	options.Env = append([]string{"OPENAI_BASE_URL=" + modelURL}, options.Env...)
	engine, err := testenv.StartEngine(options)
	if err != nil {
		return nil, err
	}
	temporal, err := Dial(ctx, engine.Address)
	if err != nil {
		return nil, errors.Join(err, engine.Close())
	}
	db, err := sqlite.Open(ctx, filepath.Join(engine.DataDir, "store.db"))
	if err != nil {
		temporal.Close()
		return nil, errors.Join(err, engine.Close())
	}
	return &Rig{engine, temporal, starter.New(temporal, db, starter.Options{}), db}, nil
}

// Close stops the engine and removes its data folder.
func (r *Rig) Close() error {
	r.Temporal.Close()
	return errors.Join(r.Store.Close(), r.Engine.Close())
}

// Dial connects to Temporal as serve's own worker does.
func Dial(ctx context.Context, address string) (client.Client, error) {
	options := client.Options{HostPort: address, Logger: testenv.Silent}
	options.ConnectionOptions.GrpcCompression = &client.GrpcCompressionNone{}
	temporal, err := client.DialContext(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", address, err)
	}
	return temporal, nil
}

// Until waits for something that must happen.
func Until(ctx context.Context, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
