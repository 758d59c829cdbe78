// Command bench measures dormouse through its built binary, against a model that answers at once.
//
//	go run ./bench            # every measurement
//	go run ./bench step       # only those named
//
// docs/performance.md has the figures and says what each means.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

type measurement struct {
	name string
	run  func(context.Context) error
}

var measurements = []measurement{
	{"step", measureStep},
	{"start", measureStart},
	{"kernel", measureKernel},
	{"wake", measureWake},
	{"sleepers", measureSleepers},
	{"failover", measureFailover},
	{"month", measureMonth},
	{"flood", measureFlood},
	{"folder", measureFolder},
	{"batch", measureBatch},
	{"console", measureConsole},
	{"lists", measureLists},
	{"kb", measureKB},
	{"local", measureLocal},
}

var rounds = flag.Int("rounds", 5, "how often to repeat each measurement")

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(names []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	for _, name := range names {
		if !slices.ContainsFunc(measurements, func(m measurement) bool { return m.name == name }) {
			return fmt.Errorf("there is no measurement %q: run with no names for all of them", name)
		}
	}
	fmt.Printf("%s/%s, %d cores; median (least to most) of %d rounds\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), *rounds)
	testenv.UsePickler()
	for _, m := range measurements {
		if len(names) > 0 && !slices.Contains(names, m.name) {
			continue
		}
		if err := m.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return nil
}
