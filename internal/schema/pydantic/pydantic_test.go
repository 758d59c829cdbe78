package pydantic_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/schema"
	"github.com/dormouse/dormouse/internal/schema/pydantic"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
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

const checked = `
import decimal, os, typing
from pydantic import AfterValidator, BaseModel, Field, PastDate, field_validator, model_validator, v1

class Plain(BaseModel):
    type: str = "function-after"
    function: dict = {"type": "function-after"}

class Line(BaseModel):
    sku: typing.Annotated[str, AfterValidator(str.upper)] = Field(alias="SKU")
    count: int = 1

    @field_validator("count")
    @classmethod
    def even(cls, count):
        if count == 13:
            os._exit(3)
        assert count % 2 == 0, "must be even"
        return {2: 2}[count]

class Order(BaseModel):
    lines: list[Line]

    @model_validator(mode="after")
    def filled(self):
        if not self.lines:
            raise ValueError("an order needs a line")
        return self

class Birth(BaseModel):
    on: PastDate
    grams: float

class Sum(BaseModel):
    due: typing.Annotated[decimal.Decimal, AfterValidator(lambda due: due)]
    rate: float

class OldLine(v1.BaseModel):
    count: int

    @v1.validator("count")
    def even(cls, count):
        assert count % 2 == 0, "must be even"
        return count

class OldOrder(v1.BaseModel):
    lines: list[OldLine]
`

func project(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "app"), 0o700))
	for name, source := range map[string]string{
		"app/__init__.py": "from app.models import Bill",
		"app/models.py":   models,
		"other.py":        "import pydantic\nclass Foreign(pydantic.BaseModel): ...",
		"checked.py":      checked,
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

func schemaOf(ctx context.Context, python string, path []string, class pydantic.Class) ([]byte, error) {
	described, err := pydantic.Describe(ctx, pydantic.Source{Class: class, Python: python, Path: path})
	return described.Schema, err
}

func TestAClassGivesASchemaThatChecksReplies(t *testing.T) {
	t.Parallel()
	python, dir := testenv.SciencePython(t), project(t)
	raw, err := schemaOf(t.Context(), python, []string{dir}, pydantic.Class{Module: "app", Name: "Bill"})
	require.NoError(t, err)
	assert.Regexp(t, `"properties":\{"zone":.*"größe":.*"at":.*"limit":`, string(raw))
	assert.NoDirExists(t, filepath.Join(dir, "app", "__pycache__"))

	compiled, err := schema.Compile(raw)
	require.NoError(t, err)
	assert.NoError(t, compiled.Check([]byte(`{"zone":"a","größe":"1.50","at":"2024-05-31T14:30:00"}`)))
	assert.ErrorContains(t, compiled.Check([]byte(`{"zone":"a","größe":1,"at":"soon"}`)), "$.at")

	raw, err = schemaOf(t.Context(), python, []string{dir}, pydantic.Class{Module: "app.models", Name: "Bill.Line"})
	require.NoError(t, err)
	assert.Contains(t, string(raw), `"required":["n"]`)
}

func TestValidatorsJudgeAValueAndMayChangeIt(t *testing.T) {
	t.Parallel()
	python, dir := testenv.SciencePython(t), project(t)
	source := func(name string) pydantic.Source {
		return pydantic.Source{Class: pydantic.Class{Module: "checked", Name: name}, Python: python, Path: []string{dir}}
	}
	var pool pydantic.Pool
	for name, has := range map[string]bool{"Plain": false, "Order": true, "Birth": true, "OldOrder": true} {
		described, err := pool.Load(t.Context(), source(name))
		require.NoError(t, err)
		assert.Equal(t, has, described.Validators != "", name)
	}
	_, err := pool.Validate(t.Context(), source("Order"), `{"lines":[{"SKU":"a","count":13}]}`)
	assert.ErrorContains(t, err, "its validators ended with no answer (exit status 3)")

	for _, test := range []struct {
		class, value string
		want         pydantic.Verdict
	}{
		{"Order", `{"lines":[{"SKU":"é"}]}`, pydantic.Verdict{Value: `{"lines":[{"SKU":"É"}]}`}},
		{"Order", `{"lines":[]}`, pydantic.Verdict{Problem: "$: Value error, an order needs a line"}},
		{"Order", `{"lines":[{"SKU":"a","count":3}]}`, pydantic.Verdict{Problem: "$.lines.0.count: Assertion failed, must be even"}},
		{"Order", `{"lines":[{"SKU":"a","count":4}]}`, pydantic.Verdict{Problem: "a validator raised KeyError: 4"}},
		{"Birth", `{"grams":1.50,"on":"2001-02-03"}`, pydantic.Verdict{Value: `{"grams":1.50,"on":"2001-02-03"}`}},
		{"Birth", `{"grams":1,"on":"9001-02-03"}`, pydantic.Verdict{Problem: "$.on: Date should be in the past"}},
		{"Sum", `{"due":12345678901234567.89,"rate":0.5}`, pydantic.Verdict{Value: `{"due":"12345678901234567.89","rate":0.5}`}},
		{"OldOrder", `{"lines":[{"count":2}]}`, pydantic.Verdict{Value: `{"lines":[{"count":2}]}`}},
		{"OldOrder", `{"lines":[{"count":3}]}`, pydantic.Verdict{Problem: "$.lines.0.count: must be even"}},
	} {
		verdict, err := pool.Validate(t.Context(), source(test.class), test.value)
		require.NoError(t, err)
		assert.Equal(t, test.want, verdict)
	}
}

func TestOnlyAKeyThatWasAddedFindsAClass(t *testing.T) {
	dir := t.TempDir()
	permits, source := pydantic.Permits(dir), pydantic.Source{Class: pydantic.Class{Module: "app", Name: "Bill"}, Python: "python3"}
	key, err := permits.Add(source)
	require.NoError(t, err)
	found, err := permits.Find(key)
	require.NoError(t, err)
	assert.Equal(t, source, found)

	require.NoError(t, os.WriteFile(filepath.Join(dir, "written by a cell"), []byte("{}"), 0o600))
	for _, key := range []string{"", "../written by a cell", strings.Repeat("0", 32)} {
		_, err := permits.Find(key)
		assert.ErrorIs(t, err, os.ErrNotExist, key)
	}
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
			_, err := schemaOf(t.Context(), python, []string{dir}, class)
			assert.ErrorContains(t, err, want)
		})
	}
}

// It is not parallel: a script cannot be run while a process forked meanwhile holds it open.
func TestAPythonThatCannotServeIsNamed(t *testing.T) {
	dir, class := t.TempDir(), pydantic.Class{Module: "app", Name: "Bill"}
	python := filepath.Join(dir, "python")
	_, err := schemaOf(t.Context(), python, nil, class)
	assert.ErrorContains(t, err, "install Python")

	// With -S, Python sees no installed package.
	require.NoError(t, os.WriteFile(python, []byte("#!/bin/sh\nexec \"${DORMOUSE_TEST_PYTHON:-python3}\" -IS \"$@\""), 0o700))
	_, err = schemaOf(t.Context(), python, nil, class)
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
	_, err := schemaOf(ctx, python, []string{dir}, pydantic.Class{Module: "hangs", Name: "A"})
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
