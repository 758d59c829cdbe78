package worker_test

import (
	"errors"
	"log"
	"os"
	"testing"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
	"github.com/dormouse/dormouse/worker"
)

// engine is the Temporal of all tests and examples.
var engine *testenv.Engine

func TestMain(m *testing.M) {
	testenv.UsePickler()
	var err error
	engine, err = testenv.StartEngine(testenv.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer engine.Close()
	worker.TemporalAddress = engine.Address
	// The examples read these, as a user's program would.
	err = errors.Join(os.Setenv("TEMPORAL_ADDRESS", engine.Address), os.Setenv("DORMOUSE_MODEL", "scripted/testdata/replies.yaml"))
	if err != nil {
		log.Panic(err)
	}
	m.Run()
}
