"""Saves a namespace, and brings it back in another process.

docs/reference/snapshots.md says what survives.
"""

import builtins
import functools
import importlib
import linecache
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from . import arrays, isolation, limits, losses, modules, pickler, tracebacks
from .early_exit import CHECK, CellExit
from .environment import Changes, Environment
from .isolation import HookTimer, NeedsFork
from .notebook import UNTIL
from .pack import Packed, Packer, Unpacker, is_small_atom
from .patches import Patches, Place
from .reducers import Reducers
from .sections import Abort, NoRoomForIndex, Reader, Writer
from .settings import Setting, Settings
from .wire import Message

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_NOT_VARIABLES = {*vars(ModuleType("")), "__builtins__", "__warningregistry__", CHECK}
_LONG = 1000  # A built-in container of this length is taken to be large before it is pickled.


class Index(NamedTuple):
    python: str
    changes: Changes
    names: list[str]  # in the namespace's order
    atoms: dict[str, object]
    numbers: dict[str, int]  # the part of each variable that is not an atom
    parts: list[Packed]
    large: list[str]
    submodules: list[str]
    sources: dict[str, Any]  # linecache's entries for the cells whose code is in the parts
    unsaved: dict[str, str]
    running: dict[str, list[str]]
    own: tuple[modules.Module, ...] = ()
    # The names in `numbers` that are no variables. Each value is a Setting, or else the owner, the
    # name and the value of a patch.
    settings: tuple[str, ...] = ()
    patches: tuple[str, ...] = ()
    assigned: tuple[str, ...] = ()
    unshared: tuple[str, ...] = ()  # the variables with a view that was saved as a copy
    scratch: tuple[str, ...] = ()  # and those that are the path of a file in HOME or TMPDIR


class _NewPlan(Exception):
    """The arrays share their memory otherwise than the snapshot had planned."""


def _keep_importable(module: str, **names: object) -> None:
    """Lets stored pickles find what they name in a module that has since been renamed."""
    alias = ModuleType(f"{__package__}.{module}")
    vars(alias).update(names)
    sys.modules[alias.__name__] = alias


_keep_importable("halt", Halted=CellExit)
_keep_importable("surroundings", Changes=Changes)

Scopes = dict[str, dict[str, Any]]  # the globals of each module that is saved by value
Running = dict[str, list[str]]


class Snapshots:
    def __init__(
        self, namespace: dict[str, Any], patches: Patches, api: list[object], binding: Message
    ) -> None:
        self._namespace = namespace
        self._patches = patches
        self._api = api
        self._workspace = PurePath(binding["workspace"])
        self._tmp: str = binding["tmp"]
        self._environment = Environment(binding)
        self._settings = Settings()
        self._hook_timer = HookTimer()
        self._large: list[str] = []  # as of the last snapshot, in the order of their pickling
        self._array_plan: arrays.Plan = {}

    def take(self, request: Message, running: Running) -> Message:
        fit = functools.partial(self._fit, request, running, self._settings.changed())
        try:
            report = fit()
        except NeedsFork:
            report = self._hook_timer.forked(fit)
        self._large = report.pop("large")
        return report

    def restore(self, request: Message) -> list[str]:
        """Returns notes on what did not come back."""
        pickler.module()  # Pickles import it by name.
        spool = os.path.join(self._tmp, request["spool"])
        with closing(Reader(spool, request["restoring"])) as reader:
            index: Index = pickle.loads(reader.read(-1))
            notes = self._environment.apply(index.changes)
            linecache.cache.update(index.sources)
            scopes, reimported = self._recreate_modules(index)
            self._patches.assigned.update(index.assigned)
            unloaded, reordered = self._load(index, scopes, reader)
        lost = index.unsaved | unloaded
        self._large = index.large
        if index.python != _PYTHON and lost != index.unsaved:
            notes.append(f"Python {index.python} took the snapshot, and this is Python {_PYTHON}.")
        lost = {name: why for name, why in lost.items() if _module_of(name) not in reimported}
        if UNTIL in lost:  # The next check tells of it, and no ordinary cell misses it.
            self._namespace[UNTIL] = lost.pop(UNTIL)
        notes += losses.notes(lost, index.running)
        notes += losses.changed(reordered, index.unshared, self._lost_files(index, scopes))
        missing = [name for name in index.submodules if not _import_submodule(name)]
        if missing:
            notes.append(f"These modules could not be imported again: {losses.listed(missing)}.")
        return notes + losses.reimported(reimported) + self._stale_paths(index, scopes)

    def _recreate_modules(self, index: Index) -> tuple[Scopes, list[str]]:
        """Also names the modules that are left to import. What was saved of them is thrown away."""
        here = functools.partial(self._environment.here, index.changes)
        loads_code = index.python == _PYTHON and pickler.module() is not None
        scopes = {
            module.name: modules.recreate(module, here) if loads_code else {}
            for module in index.own
            if module.by_value
        }
        return scopes, [m.name for m in index.own if not (m.by_value and loads_code)]

    def _anchors(self, scopes: Scopes) -> list[object]:
        """Snapshots refer to these by their place, so to change them is to change the format."""
        fixed = [self._namespace, sys.path, sys.argv, sys.modules, *self._api, self._workspace]
        return [*fixed, *scopes.values(), vars(builtins)]  # exec puts the last in a dict

    def _place(self, variable: str, scopes: Scopes) -> tuple[dict[str, Any], str]:
        """Returns the globals that hold a variable, and its name there."""
        module, _, name = variable.rpartition(".")
        return (scopes[module], name) if module in scopes else (self._namespace, variable)

    def _fit(self, request: Message, running: Running, settings: dict[str, Setting]) -> Message:
        """The index's size and the arrays' plan are known only at the end, so it may try again."""
        reserved = 0
        may_plan = True
        while True:
            try:
                return self._take(request, running, settings, reserved, may_plan)
            except NoRoomForIndex as error:
                reserved = error.needed
            except _NewPlan:
                may_plan = False

    def _take(
        self,
        request: Message,
        running: Running,
        settings: dict[str, Setting],
        reserved: int,
        may_plan: bool,
    ) -> Message:
        own = modules.find(self._environment.workspace, pickler.module() is not None)
        scopes = {module.name: vars(sys.modules[module.name]) for module in own if module.by_value}
        variables = modules.variables(scopes) | {
            name: value
            for name, value in self._namespace.copy().items()
            if type(name) is str and name not in _NOT_VARIABLES
        }
        atoms = {name: value for name, value in variables.items() if is_small_atom(value)}
        views = arrays.find(variables.values(), self._array_plan)
        reducers = Reducers(
            variables.values(),
            scopes,
            self._patches.assigned,
            self._workspace,
            self._hook_timer,
            views,
        )
        patches = self._patches_of_installed(reducers, scopes)
        order = sorted((name for name in variables if name not in atoms), key=self._rank(variables))
        values = {name: variables[name] for name in order} | settings | patches
        spool = os.path.join(self._tmp, request["spool"])
        changes = self._environment.changes()
        with (
            isolation.recursion_limit(limits.SNAPSHOT_DEPTH),
            pickler.by_value(scopes),
            closing(Writer(spool, request["max_bytes"], request["disk_room"], reserved)) as writer,
            closing(Packer(self._anchors(scopes), reducers, writer)) as packer,
        ):
            large, unsaved = _add_each(packer, values)
            unshared: list[str] = []
            if views:
                self._array_plan, was_followed, unshared = views.review(packer.variable_of)
                if may_plan and not was_followed:
                    raise _NewPlan
            parts, numbers = packer.finish()
            index = Index(
                python=_PYTHON,
                changes=changes,
                names=[name for name in variables if name not in unsaved],
                atoms=atoms,
                numbers=numbers,
                parts=parts,
                large=large,
                submodules=_submodules(reducers.modules),
                sources={
                    c: linecache.cache[c] for c in sorted(reducers.cells) if c in linecache.cache
                },
                unsaved=unsaved,
                running=running,
                own=tuple(own),
                settings=tuple(settings),
                patches=tuple(patches),
                assigned=tuple(sorted(self._patches.assigned)),
                unshared=tuple(unshared),
                scratch=tuple(
                    n for n, v in variables.items() if self._environment.is_scratch_file(v)
                ),
            )
            report = writer.finish(pickle.dumps(index, 5))
        names = [n[: limits.NAME_CHARS] for n in index.names if not _module_of(n) and n != UNTIL]
        return report | {"names": names[: limits.SNAPSHOT_NAMES], "large": large}

    def _patches_of_installed(self, reducers: Reducers, scopes: Scopes) -> dict[str, list[Any]]:
        """What is saved by value has its patches in it."""
        wrote = functools.partial(tracebacks.is_agents, self._environment.workspace)
        return {
            str(place): [*place, value]
            for place, value in self._patches.made(wrote).items()
            if reducers.importable(place.owner) and place.owner.__name__ not in scopes
        }

    def _rank(self, variables: dict[str, Any]) -> Callable[[str], tuple[int, int]]:
        """Puts definitions first, then large values, then the rest.

        A large value thus owns its members, and keeps its bytes, whatever else points into it.
        """
        known = {name: place for place, name in enumerate(self._large)}

        def rank(name: str) -> tuple[int, int]:
            value = variables[name]
            if issubclass(type(value), (ModuleType, type, FunctionType)):
                return 0, not issubclass(type(value), ModuleType)
            if name in known:
                return 1, known[name]
            if type(value) in (list, dict, set, tuple) and len(value) >= _LONG:
                return 2, 0
            return 3, 0

        return rank

    def _load(
        self, index: Index, scopes: Scopes, reader: Reader
    ) -> tuple[dict[str, str], list[str]]:
        """Binds each variable as it loads, since loading the next may run code that uses it.

        Returns the reason for each that is lost, and those with a set that has lost its order.
        """

        def bind(variable: str, value: object) -> None:
            scope, name = self._place(variable, scopes)
            scope[name] = value

        for variable, atom in index.atoms.items():
            bind(variable, atom)
        names = {number: name for name, number in index.numbers.items()}
        variables = set(index.names)
        unpacker = Unpacker(
            index.parts, self._anchors(scopes), reader, index.python == _PYTHON, scopes
        )
        while True:
            pending = unpacker.pending()
            for number in pending:
                if unpacker.load(number) and names.get(number) in variables:
                    bind(names[number], unpacker.values[number])
            too_early = any(isinstance(error, NameError) for error in unpacker.errors.values())
            if not too_early or len(unpacker.errors) == len(pending):
                break
        for variable in index.names:
            scope, name = self._place(variable, scopes)
            if name in scope:
                scope[name] = scope.pop(name)
        loaded = {name: unpacker.values[n] for n, name in names.items() if n in unpacker.values}
        errors = {names[n]: error for n, error in unpacker.errors.items() if n in names}
        errors |= self._apply(index, loaded)
        reordered = [name for name in index.names if index.numbers.get(name) in unpacker.reordered]
        return {name: losses.not_loaded(error) for name, error in errors.items()}, reordered

    def _apply(self, index: Index, loaded: dict[str, Any]) -> dict[str, BaseException]:
        """Makes the settings and the patches again, and returns the error of each that fails."""
        errors: dict[str, BaseException] = {}
        for name in filter(loaded.__contains__, index.settings):
            function, *arguments = loaded[name]
            try:
                function(*arguments)
            except Exception as error:
                errors[name] = error
        for name in filter(loaded.__contains__, index.patches):
            owner, attribute, value = loaded[name]
            real = self._patches.restore(Place(owner, attribute), value)
            if real is not value:
                self._namespace.update({n: real for n, v in self._namespace.items() if v is value})
        return errors

    def _lost_files(self, index: Index, scopes: Scopes) -> list[str]:
        values = {name: dict.get(*self._place(name, scopes)) for name in index.scratch}
        return [name for name, v in values.items() if not self._environment.is_scratch_file(v)]

    def _stale_paths(self, index: Index, scopes: Scopes) -> list[str]:
        former = self._environment.former_workspace(index.changes)
        if not former:
            return []
        stale = [
            name
            for name in index.names
            if isinstance(value := dict.get(*self._place(name, scopes)), str | os.PathLike)
            and f"{former}/" in f"{value}/"
        ]
        moved = f"The workspace has moved from {former} to {self._workspace}."
        return [f"{moved} These still hold its old path: {losses.listed(stale)}."] if stale else []


def _add_each(packer: Packer, values: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    """Returns the names of the large values, and the reason for each thing that is not saved."""
    large = []
    unsaved = {}
    for name, value in values.items():
        try:
            part = packer.add(name, value)
        except Abort as abort:
            raise Abort(f"{abort}, at {losses.listed([name])}") from None
        except NeedsFork:
            raise
        except BaseException as error:
            unsaved[name] = losses.not_saved(value, error)
        else:
            large += [name] if part.large else []
            unsaved |= {f"{name}.{a}": losses.not_saved(None, e) for a, e in part.left_out.items()}
    return large, unsaved


def _module_of(variable: str) -> str:
    """Returns "" for a variable of the cells."""
    return variable.rpartition(".")[0]


def _submodules(packages: set[str]) -> list[str]:
    """`import xml.dom` binds only `xml`, which does not import `dom` by itself."""
    prefixes = tuple(f"{name}." for name in packages if "__path__" in vars(sys.modules[name]))
    if not prefixes:
        return []
    return [
        name
        for name, module in sys.modules.copy().items()
        if name.startswith(prefixes)
        and "._" not in name
        and type(module) is ModuleType
        and getattr(module.__spec__, "name", None) == name  # or else it is an alias
    ]


def _import_submodule(name: str) -> bool:
    if name.partition(".")[0] not in sys.modules:
        return True  # Its package is lost, and has been named.
    try:
        importlib.import_module(name)
    except Exception:
        return False
    return True
