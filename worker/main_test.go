package worker_test

import (
	"testing"

	"github.com/dormouse/dormouse/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.UsePickler()
	m.Run()
}
