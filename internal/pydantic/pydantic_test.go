package pydantic_test

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/pydantic"
	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/internal/testenv"
)

const models = `
import argparse, datetime, decimal, math, os, threading, typing
from pydantic import BaseModel
import other
from other import Foreign

argparse.ArgumentParser().parse_args()
print('{"error": "noise"}')
os.write(1, b"noise")
threading.Thread(target=threading.Event().wait).start()

class Bill(BaseModel):
    zone: str
    größe: decimal.Decimal
    at: datetime.datetime
    limit: float = math.inf

    class Line(BaseModel):
        n: int

class Plain: ...
class Opaque(BaseModel):
    call: typing.Callable[[], int]
`

func project(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "app"), 0o700))
	for name, source := range map[string]string{
		"app/__init__.py": "from app.models import Bill",
		"app/models.py":   models,
		"other.py":        "import pydantic\nclass Foreign(pydantic.BaseModel): ...",
		"raises.py":       "1 / 0",
		"exits.py":        "raise SystemExit(3)",
		"dies.py":         "import os; os._exit(3)",
		"needs.py":        "import absent_library",
		"hangs.py":        "import signal; open(__file__ + '.pipe', 'w').close(); signal.pause()",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(source), 0o600))
	}
	return dir
}

func TestAClassGivesASchemaThatChecksReplies(t *testing.T) {
	t.Parallel()
	python, dir := testenv.SciencePython(t), project(t)
	raw, err := pydantic.Schema(t.Context(), python, []string{dir}, pydantic.Class{Module: "app", Name: "Bill"})
	require.NoError(t, err)
	assert.Regexp(t, `"properties":\{"zone":.*"größe":.*"at":.*"limit":`, string(raw))
	assert.NoDirExists(t, filepath.Join(dir, "app", "__pycache__"))

	compiled, err := schema.Compile(raw)
	require.NoError(t, err)
	assert.NoError(t, compiled.Check([]byte(`{"zone":"a","größe":"1.50","at":"2024-05-31T14:30:00"}`)))
	assert.ErrorContains(t, compiled.Check([]byte(`{"zone":"a","größe":1,"at":"soon"}`)), "$.at")

	raw, err = pydantic.Schema(t.Context(), python, []string{dir}, pydantic.Class{Module: "app.models", Name: "Bill.Line"})
	require.NoError(t, err)
	assert.Contains(t, string(raw), `"required":["n"]`)
}

func TestEachFailureNamesItsCause(t *testing.T) {
	t.Parallel()
	python, dir := testenv.SciencePython(t), project(t)
	for class, want := range map[pydantic.Class]string{
		{"gone.models", "A"}:            "there is no module gone.models in " + dir,
		{"needs", "A"}:                  "needs the module absent_library",
		{"raises", "A"}:                 "raised ZeroDivisionError",
		{"exits", "A"}:                  "raised SystemExit: 3",
		{"dies", "A"}:                   "no answer (exit status 3)",
		{"app", "Gone"}:                 "app has no class Gone",
		{"app.models", "Plain"}:         "not a Pydantic model",
		{"app.models", "Opaque"}:        "it has no JSON Schema",
		{"app.models", "Foreign"}:       "defined in other, outside app",
		{"app.models", "other.Foreign"}: "has no class",
		{"__main__", "A"}:               "move A to a module",
		{"app.__main__", "A"}:           "move A to a module",
		{"app/models.py", "A"}:          "not a module's name",
		{"app", "Bill()"}:               "not a class's name",
	} {
		t.Run(class.Module+" "+class.Name, func(t *testing.T) {
			t.Parallel()
			_, err := pydantic.Schema(t.Context(), python, []string{dir}, class)
			assert.ErrorContains(t, err, want)
		})
	}
}

// It is not parallel: a script cannot be run while a process forked meanwhile holds it open.
func TestAPythonThatCannotServeIsNamed(t *testing.T) {
	dir, class := t.TempDir(), pydantic.Class{Module: "app", Name: "Bill"}
	python := filepath.Join(dir, "python")
	_, err := pydantic.Schema(t.Context(), python, nil, class)
	assert.ErrorContains(t, err, "install Python")

	// With -S, Python sees no installed package.
	require.NoError(t, os.WriteFile(python, []byte("#!/bin/sh\nexec \"${DORMOUSE_TEST_PYTHON:-python3}\" -IS \"$@\""), 0o700))
	_, err = pydantic.Schema(t.Context(), python, nil, class)
	assert.ErrorContains(t, err, "-m pip install pydantic")
}

func TestCancelEndsAnImportThatHangs(t *testing.T) {
	t.Parallel()
	python, dir := testenv.SciencePython(t), project(t)
	pipe := filepath.Join(dir, "hangs.py.pipe")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		_, _ = os.ReadFile(pipe) // It returns once the import has begun.
	}()
	_, err := pydantic.Schema(ctx, python, []string{dir}, pydantic.Class{Module: "hangs", Name: "A"})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestAnEntryAllowsItselfAndItsSubmodules(t *testing.T) {
	for module, want := range map[string]bool{
		"app.models": true, "app.models.v2": true,
		"app": false, "app.models2": false, "app.models.": false, "app.models..x": false, "": false, ".x": false,
	} {
		assert.Equal(t, want, pydantic.Allowed([]string{"", "app.models"}, module), module)
	}
}
