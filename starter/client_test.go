package starter_test

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/starter"
	"github.com/dormouse/dormouse/store"
)

var errDisk = errors.New("the disk is gone")

// failing is a store that fails halfway through each page.
type failing struct{ store.Store }

func (failing) Session(context.Context, string) (store.Session, error) {
	return store.Session{Head: 2}, nil
}

func (failing) Events(context.Context, string, int64, int) ([]store.Event, error) {
	return []store.Event{{Seq: 1}}, errDisk
}

func (failing) Rows(context.Context, string, int, int) ([]store.Run, error) {
	return []store.Run{{}}, errDisk
}

func TestAnErrorIsTheLastThingThatAnIteratorYields(t *testing.T) {
	client := starter.New(nil, failing{}, starter.Options{})
	var got []error
	for _, breaks := range []bool{true, false} {
		for _, err := range client.Events(t.Context(), "s", 0) {
			got = append(got, err)
			if breaks {
				break
			}
		}
		for _, err := range client.Rows(t.Context(), "b", 0) {
			got = append(got, err)
			if breaks {
				break
			}
		}
	}
	assert.Equal(t, []error{errDisk, errDisk, errDisk, errDisk}, got)
}

func TestAProgramNeedsNoTemporalServer(t *testing.T) {
	t.Parallel()
	goOn := func(args ...string) string {
		out, err := exec.CommandContext(t.Context(), "go", append(args, "./testdata/small")...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	modules := strings.Fields(goOn("list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"))
	require.Contains(t, modules, "go.temporal.io/sdk")
	require.NotContains(t, modules, "go.temporal.io/server")
	assert.Contains(t, goOn("run"), "*starter.Client")
}
