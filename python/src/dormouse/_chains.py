"""Chains of prompts, run once or for each row of a batch."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, Literal

import pydantic

from . import _json
from ._http import Connection, body, route
from ._loops import blocking, in_thread
from ._records import Usage
from ._session import Budget, locate_model, new_name
from ._turn import T, within
from .errors import RunError

RunStatus = Literal["pending", "running", "completed", "failed", "cancelled"]
_WAIT_SECONDS = 20


@dataclass(frozen=True)
class Task(Generic[T]):
    """One request to a model.

    Args:
        name: Later prompts have its result as `{NAME_Result}`.
        prompt: Each `{placeholder}` in it is filled from the run's variables.
        result_type: The type of its result, such as a Pydantic model. Without one, that is text.
        needs: The tasks that it waits for. By default those are all before it.
        tools: Entries under `mcp` in the config file, as "server" or "server/tool".
    """

    name: str
    prompt: str
    _: KW_ONLY
    result_type: type[T] | None = None
    system: str | None = None
    model: str | None = None
    options: Mapping[str, Any] | None = None
    needs: Sequence[str] | None = None
    tools: Sequence[str] | None = None
    max_attempts: int | None = None


@dataclass(frozen=True)
class RunResult(Generic[T]):
    """A chain's run that has ended."""

    id: str
    status: RunStatus
    output: T
    """The last task's result."""
    results: dict[str, Any] = field(repr=False)
    """The result of each task that completed, by its name."""
    error: str
    usage: Usage = field(repr=False)


@dataclass(frozen=True)
class Row(Generic[T]):
    """One row of a batch."""

    row: int
    status: RunStatus
    vars: dict[str, str]
    output: T | None
    """The last task's result, if the row has completed."""
    error: str
    usage: Usage = field(repr=False)


@dataclass(frozen=True)
class BatchResult(Generic[T]):
    """A batch that has ended. Its rows are in the order in which they were given."""

    id: str
    status: RunStatus
    reason: str
    rows: list[Row[T]] = field(repr=False)
    usage: Usage


Types = Mapping[str, pydantic.TypeAdapter[Any]]


class Chain:
    """Tasks that run one after another, or side by side where their `needs` allow.

    Args:
        name: With no tasks, it names a chain that the engine has saved.
        tasks: Each is a `Task`, or a mapping as in a chain file.
        model: For the tasks that name none. It defaults to DORMOUSE_MODEL, or else the engine's.
        url: As for `Client`.
        token: As for `Client`.
    """

    def __init__(
        self,
        name: str,
        tasks: Iterable[Task | Mapping[str, Any]] | None = None,
        *,
        model: str | None = None,
        url: str | Sequence[str] | None = None,
        token: str | None = None,
    ) -> None:
        self.name = name
        self._tasks = None if tasks is None else list(tasks)
        self._model = model
        self._connection = Connection(url, token)
        self._types: Types = {
            task.name: pydantic.TypeAdapter(task.result_type)
            for task in self._tasks or []
            if isinstance(task, Task) and task.result_type is not None
        }
        last = self._tasks[-1] if self._tasks else None
        self._last = self._types.get(last.name) if isinstance(last, Task) else None

    def __repr__(self) -> str:
        return f"Chain({self.name!r})"

    async def arun(
        self,
        vars: Mapping[str, object] | None = None,
        *,
        id: str | None = None,
        context: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> RunResult[Any]:
        """Runs it, and waits as `Run.result` does. An earlier run's `id` goes on with that."""
        return await (await self.astart(vars, id=id, context=context)).aresult(timeout)

    async def astart(
        self,
        vars: Mapping[str, object] | None = None,
        *,
        id: str | None = None,
        context: Mapping[str, str] | None = None,
    ) -> Run:
        """Like `run`, but returns at once."""
        id = await self._start("/runs", id, {"vars": vars, "context": context})
        return Run(self._connection, id, self._types, self._last)

    async def abatch(
        self,
        rows: Iterable[Mapping[str, object]],
        *,
        id: str | None = None,
        context: Mapping[str, str] | None = None,
        budget: Budget | None = None,
        limit: int | None = None,
        concurrency: int | None = None,
    ) -> Batch:
        """Starts a run for each row, and returns at once.

        Args:
            rows: The variables of each. A pandas data frame will do.
            id: With an earlier batch's, the rows that completed there are kept.
            budget: The batch stops once it is spent.
            limit: Runs only so many rows, as a trial.
            concurrency: How many rows run at once.
        """
        given = {"context": context, "budget": budget, "limit": limit, "concurrency": concurrency}
        listed = rows if hasattr(rows, "columns") else await in_thread(lambda: list(rows))
        id = await self._start("/batches", id, {**given, "rows": listed})
        return Batch(self._connection, id, self._last)

    async def asave(self) -> None:
        """Saves it in the engine, where the CLI and `runtime.chain` find it by name."""
        if self._tasks is None:
            raise ValueError(f"{self!r} has no tasks to save: give them to Chain")
        await self._connection.send("PUT", route("chains", self.name), await self._define())

    run = blocking(arun)
    start = blocking(astart)
    batch = blocking(abatch)
    save = blocking(asave)

    async def _start(self, path: str, id: str | None, given: Mapping[str, object]) -> str:
        id = id or new_name("run")  # With an id, a repeat starts nothing new.
        chain = await self._define()
        model = locate_model(self._model, self._connection) if self._tasks is None else None
        await self._connection.send("POST", path, body(id=id, chain=chain, model=model, **given))
        return id

    async def _define(self) -> object:
        await self._connection.urls()
        if self._tasks is None:
            return self.name
        tasks = [self._write(task) if isinstance(task, Task) else task for task in self._tasks]
        return {"name": self.name, "tasks": tasks}

    def _write(self, task: Task) -> dict[str, Any]:
        model = task.model or self._model or os.environ.get("DORMOUSE_MODEL")
        template = body(
            name=task.name,
            user_prompt_default=task.prompt,
            system_prompt_default=task.system,
            model=locate_model(model, self._connection),
            options=task.options,
            mcp_tools=task.tools,
        )
        schema = self._types[task.name].json_schema() if task.name in self._types else None
        return body(
            template=template,
            needs=task.needs,
            result_schema=schema,
            max_attempts=task.max_attempts,
        )


class _Handle:
    _kind: str

    def __init__(self, connection: Connection, id: str) -> None:
        self.id = id
        self._connection, self._route = connection, route(self._kind, id)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    async def astatus(self) -> RunStatus:
        """Returns where it stands now."""
        status: RunStatus = (await self._connection.get(self._route))["status"]
        return status

    async def acancel(self) -> None:
        """Stops it. What has completed is kept."""
        await self._connection.send("POST", self._route + "/cancel")

    async def aremove(self) -> None:
        """Deletes it from the engine."""
        await self._connection.send("DELETE", self._route, repeatable=False)

    status = blocking(astatus)
    cancel = blocking(acancel)
    remove = blocking(aremove)

    async def _end(self) -> Any:
        while True:
            answer = await self._connection.get(self._route, wait=_WAIT_SECONDS)
            if answer["status"] not in ("pending", "running"):
                return answer
            await asyncio.sleep(0.1)  # An engine that is stopping answers at once.

    def _error(self, result: RunResult[Any] | BatchResult[Any], cause: str) -> RunError:
        error = RunError(f"{self!r} did not complete ({result.status}): {cause}")
        error.result = result
        return error


class Run(_Handle):
    """A run of a chain. It goes on whether or not you wait for it."""

    _kind = "runs"

    def __init__(
        self,
        connection: Connection,
        id: str,
        types: Types | None = None,
        last: pydantic.TypeAdapter[Any] | None = None,
    ) -> None:
        super().__init__(connection, id)
        self._types, self._last = types or {}, last

    async def aresult(self, timeout: float | None = None) -> RunResult[Any]:
        """Waits for its end. It raises `RunError` unless each task gave a valid result."""
        answer = await within(timeout, self._end(), self)
        result = await in_thread(lambda: self._read(answer))
        if result.status != "completed":
            raise self._error(result, result.error)
        return result

    result = blocking(aresult)

    def _read(self, answer: Mapping[str, Any]) -> RunResult[Any]:
        status, error, results = answer["status"], answer.get("error", ""), {}
        for task in answer["tasks"]:
            if task.get("status") != "completed":
                continue
            name = task.get("id") or task.get("template_name") or task["template"]["name"]
            typed = "result_schema" in task or "result_class_name" in task
            value = _json.loads(task["result"]) if typed else task.get("result", "")
            value, fault = _json.validate(self._types.get(name), value)
            if fault:
                status, error = "failed", error or f"task {name}: {fault}"
            else:
                results[name] = value
        output = (
            _json.validate(self._last, answer.get("output"))[0] if status == "completed" else None
        )
        return RunResult(self.id, status, output, results, error, Usage(**answer.get("usage", {})))


class Batch(_Handle):
    """A chain's runs over many rows. It goes on whether or not you wait for it."""

    _kind = "batches"

    def __init__(
        self, connection: Connection, id: str, last: pydantic.TypeAdapter[Any] | None = None
    ) -> None:
        super().__init__(connection, id)
        self._last = last

    async def arows(self) -> list[Row[Any]]:
        """Returns the rows as they stand now."""
        found = await self._connection.items(self._route + "/rows")
        return await in_thread(lambda: [self._read(row) for row in found])

    async def aresult(self, timeout: float | None = None) -> BatchResult[Any]:
        """Waits for its end. It raises `RunError` if a row failed, or the batch stopped short."""
        answer = await within(timeout, self._end(), self)
        rows = await self.arows()
        failed = [row for row in rows if row.status == "failed"]
        status: RunStatus = answer["status"]
        if failed and status == "completed":  # A validator of the last task's type has refused one.
            status = "failed"
        causes = [answer.get("reason"), *(f"row {row.row}: {row.error}" for row in failed[:1])]
        reason = "; ".join(filter(None, causes))
        result = BatchResult(self.id, status, reason, rows, Usage(**answer["tally"]["usage"]))
        if status != "completed":
            raise self._error(result, reason)
        return result

    rows = blocking(arows)
    result = blocking(aresult)

    def _read(self, row: Mapping[str, Any]) -> Row[Any]:
        status, output, error = row["status"], None, row.get("error", "")
        if status == "completed":
            output, error = _json.validate(self._last, row.get("output"))
            status = "failed" if error else status
        return Row(
            row["row"], status, row.get("vars") or {}, output, error, Usage(**row.get("usage", {}))
        )
