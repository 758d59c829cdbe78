package starter_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store/sqlite"
)

var (
	closers []func() error

	// serve returns the one engine of all tests and examples.
	serve = sync.OnceValue(func() *testenv.Engine {
		engine := must(testenv.StartEngine(testenv.Options{}))
		closers = append(closers, engine.Close)
		return engine
	})

	dial = sync.OnceValue(func() client.Client {
		options := client.Options{HostPort: serve().Address, Logger: testenv.Silent}
		options.ConnectionOptions.DialOptions = []grpc.DialOption{starter.DialOption()}
		temporal := must(client.Dial(options))
		closers = append(closers, func() error { temporal.Close(); return nil })
		return temporal
	})

	// connect returns a client of that engine, made as the package's example shows.
	connect = sync.OnceValue(func() *starter.Client {
		db := must(sqlite.Open(context.Background(), filepath.Join(serve().DataDir, "store.db")))
		closers = append(closers, db.Close)
		return starter.New(dial(), db, starter.Options{})
	})
)

func TestMain(m *testing.M) {
	code := m.Run()
	for _, release := range slices.Backward(closers) {
		if err := release(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}
