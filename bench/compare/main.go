// Command compare runs the same work on dormouse and on its peers, against one model that answers at
// once. It prints Markdown tables, and draws the time of a step.
//
//	eval "$(.ci/install)"                          # for the Temporal CLI and mongod
//	go run ./bench/compare                         # everything
//	go run ./bench/compare -only dormouse,floor steps
//
// docs/performance.md has the figures and says what each means.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"

	"github.com/dormouse/dormouse/bench/internal/harness"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

var (
	rounds = flag.Int("rounds", 3, "how often to repeat each measure")
	only   = flag.String("only", "", "the contenders to run, with commas between; by default all")
)

type measure struct {
	name string
	run  func(*contest, context.Context) error
}

var measures = []measure{
	{"steps", (*contest).measureSteps},
	{"crowd", (*contest).measureCrowd},
	{"token", (*contest).measureToken},
	{"wake", (*contest).measureWake},
	{"start", (*contest).measureStart},
	{"chain", (*contest).measureChain},
	{"sleepers", (*contest).measureSleepers},
	{"crash", (*contest).measureCrash},
}

func main() {
	log.SetFlags(log.Ltime)
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(names []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	chosen, err := pick(measures, names, func(m measure) string { return m.name })
	if err != nil {
		return err
	}
	entrants, err := pick(contenders, strings.Fields(strings.ReplaceAll(*only, ",", " ")), func(c *contender) string { return c.key })
	if err != nil {
		return err
	}
	python, err := harness.InstallPeers(ctx)
	if err != nil {
		return err
	}
	if _, err := testenv.Build(); err != nil {
		return err
	}

	c := &contest{entrants: entrants, python: python}
	fmt.Printf("%s/%s, %d cores. Each figure is a median, with the least and the most.\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, m := range chosen {
		err := m.run(c, ctx)
		c.results.flush(os.Stdout)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
	}
	c.results.writeTargets(os.Stdout)
	return errors.Join(c.failures...)
}

// pick returns those that are named, or all if none is.
func pick[T any](all []T, names []string, nameOf func(T) string) (picked []T, _ error) {
	var known []string
	for _, one := range all {
		known = append(known, nameOf(one))
		if len(names) == 0 || slices.Contains(names, nameOf(one)) {
			picked = append(picked, one)
		}
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no %q: name some of %s", name, strings.Join(known, ", "))
		}
	}
	return picked, nil
}
