"""The settings of installed modules that agents commonly change, such as the decimal context.

A setting is saved like a variable, as the call that makes it again. So it shares objects with the
variables, and is named if it is lost. What is as a new process has it is left out.
"""

import _locale
import _socket
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from . import figures
from .wire import STOP_SIGNAL

Setting = list[Any]  # a function, and then its arguments
Found = Iterator[tuple[str, Setting]]  # each with its name, as the model would write it

_CSV_FIELD_LIMIT = 128 << 10
_CSV_DIALECTS = ("excel", "excel-tab", "unix")
_OF_DIALECT = (
    "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace strict"
)
_OF_CONTEXT = "prec rounding Emin Emax capitals clamp traps"
_warnings = sys.modules["warnings"]
_signal = sys.modules["_signal"]  # The signal module is slow, as it makes an enum of each answer.
_SIGNALS = sorted(_signal.valid_signals() - {STOP_SIGNAL})


class Settings:
    def __init__(self) -> None:
        """Notes how things are in a kernel that has run no cell."""
        self._at_first = dict(_of_process())

    def changed(self) -> dict[str, Setting]:
        found: dict[str, Setting] = {}
        for name, read in _READERS.items():
            with suppress(Exception):  # It is not imported, or is not the module that we know.
                found.update(read(sys.modules[name]))
        # Last, since a filter may make an error of the warning that a setting above gives.
        return found | {n: s for n, s in _of_process() if s != self._at_first.get(n)}


def _of_process() -> Found:
    yield "locale.setlocale", [_locale.setlocale, _locale.LC_ALL, _locale.setlocale(_locale.LC_ALL)]
    yield "socket.setdefaulttimeout", [_socket.setdefaulttimeout, _socket.getdefaulttimeout()]
    yield "gc.isenabled", [gc.enable if gc.isenabled() else gc.disable]
    yield "gc.set_threshold", [gc.set_threshold, *gc.get_threshold()]
    yield "sys.argv", [set_arguments, *sys.argv]
    yield "warnings.filters", [set_filters, *map(list, _warnings.filters)]
    mask = os.umask(0o077)  # It can be read only by setting it.
    os.umask(mask)
    yield "os.umask", [os.umask, mask]
    if hasattr(sys, "get_int_max_str_digits"):
        digits = sys.get_int_max_str_digits()
        yield "sys.set_int_max_str_digits", [sys.set_int_max_str_digits, digits]
    for number in _SIGNALS:
        if (handler := _signal.getsignal(number)) and _is_not_asyncios(handler):
            yield f"signal.signal({number})", [set_handler, number, handler]


def _is_not_asyncios(handler: object) -> bool:
    """The event loop that would act on the signal is gone."""
    return not str(getattr(handler, "__module__", "")).startswith("asyncio.")


def _decimal(decimal: Any) -> Found:
    yield "decimal.getcontext()", [decimal.setcontext, decimal.getcontext()]
    yield "decimal.DefaultContext", [set_default_context, decimal.DefaultContext.copy()]


def _logging(logging: Any) -> Found:
    if level := logging.root.manager.disable:
        yield "logging.disable", [logging.disable, level]
    for level, name in logging._levelToName.copy().items():
        if level % 10 or name not in ("NOTSET", "DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"):
            yield f"logging.addLevelName({level})", [logging.addLevelName, level, name]
    if logging._warnings_showwarning:
        yield "logging.captureWarnings", [logging.captureWarnings, True]
    for name, logger in {"": logging.root, **logging.root.manager.loggerDict}.items():
        if not isinstance(logger, logging.Logger):
            continue
        call = f"logging.getLogger({name!r})" if name else "logging.getLogger()"
        plain = [logger.level, logger.propagate, logger.disabled]
        if plain != [logging.NOTSET if name else logging.WARNING, True, False]:
            yield call, [set_logger, logger, *plain]
        if any(type(handler) is not logging.NullHandler for handler in logger.handlers):
            yield f"{call}.handlers", [setattr, logger, "handlers", logger.handlers]
        if logger.filters:
            yield f"{call}.filters", [setattr, logger, "filters", logger.filters]


def _csv(csv: Any) -> Found:
    if (limit := csv.field_size_limit()) != _CSV_FIELD_LIMIT:
        yield "csv.field_size_limit", [csv.field_size_limit, limit]
    for name in csv.list_dialects():
        if name not in _CSV_DIALECTS:
            dialect = {key: getattr(csv.get_dialect(name), key) for key in _OF_DIALECT.split()}
            yield f"csv.get_dialect({name!r})", [with_keywords, csv.register_dialect, dialect, name]


def _calendar(calendar: Any) -> Found:
    if day := calendar.firstweekday():
        yield "calendar.firstweekday", [calendar.setfirstweekday, day]


def _sqlite(sqlite: Any) -> Found:
    for (kind, _), adapter in sqlite.adapters.copy().items():
        if getattr(adapter, "__module__", None) != "sqlite3.dbapi2":
            yield f"sqlite3.adapters[{kind.__name__}]", [sqlite.register_adapter, kind, adapter]
    for name, converter in sqlite.converters.copy().items():
        if getattr(converter, "__module__", None) != "sqlite3.dbapi2":
            yield f"sqlite3.converters[{name!r}]", [sqlite.register_converter, name, converter]


def _numpy(numpy: Any) -> Found:
    options = {key: value for key, value in numpy.get_printoptions().items() if value is not None}
    yield "numpy.get_printoptions()", [with_keywords, numpy.set_printoptions, options]
    yield "numpy.geterr()", [with_keywords, numpy.seterr, numpy.geterr()]
    if call := numpy.geterrcall():
        yield "numpy.geterrcall()", [numpy.seterrcall, call]


def _pandas(pandas: Any) -> Found:
    config = pandas._config.config
    for key, option in config._registered_options.items():
        holder, last = config._get_root(key)  # get_option would warn of those that are deprecated
        if _differs(holder[last], option.defval):
            yield f"pandas.options.{key}", [pandas.set_option, key, holder[last]]


def _matplotlib(matplotlib: Any) -> Found:
    now = dict(dict.items(matplotlib.rcParams))
    at_first = dict(dict.items(matplotlib.rcParamsOrig))
    for key, value in now.items():
        if key != "backend" and _differs(value, at_first.get(key)):
            yield f"matplotlib.rcParams[{key!r}]", [set_parameter, key, value]


def _pyplot(_: Any) -> Found:
    if figures.last.figure is not None:
        yield "matplotlib.pyplot.gcf()", [figures.restore, figures.last.figure, figures.last.age]


def _mpmath(mpmath: Any) -> Found:
    yield "mpmath.mp.prec", [setattr, mpmath.mp, "prec", mpmath.mp.prec]


def _torch(torch: Any) -> Found:
    yield "torch.get_default_dtype()", [torch.set_default_dtype, torch.get_default_dtype()]
    yield "torch.get_rng_state()", [set_torch_generator, torch.get_rng_state().tolist()]


def _differs(value: object, default: object) -> bool:
    return value is not default and (type(value) is not type(default) or value != default)


_READERS: dict[str, Callable[[Any], Found]] = {
    "calendar": _calendar,
    "csv": _csv,
    "decimal": _decimal,
    "logging": _logging,
    "matplotlib": _matplotlib,
    "matplotlib.pyplot": _pyplot,
    "mpmath": _mpmath,
    "numpy": _numpy,
    "pandas": _pandas,
    "sqlite3": _sqlite,
    "torch": _torch,
}

# Stored snapshots name the functions below, as they do those of rebuild.py.


def with_keywords(function: Callable[..., object], keywords: Any, *arguments: object) -> None:
    function(*arguments, **keywords)


def set_arguments(*arguments: str) -> None:
    sys.argv[:] = arguments


def set_filters(*filters: list[Any]) -> None:
    _warnings.resetwarnings()  # which also has it forget what the old filters decided
    _warnings.filters.extend(map(tuple, filters))


def set_handler(number: int, handler: Any) -> None:
    _signal.signal(number, handler)


def set_default_context(saved: Any) -> None:
    for name in _OF_CONTEXT.split():
        setattr(sys.modules["decimal"].DefaultContext, name, getattr(saved, name))


def set_logger(logger: Any, level: int, propagate: bool, disabled: bool) -> None:
    logger.setLevel(level)
    logger.propagate = propagate
    logger.disabled = disabled


def set_parameter(key: str, value: object) -> None:
    __import__("matplotlib").rcParams[key] = value


def set_torch_generator(state: list[int]) -> None:
    torch = __import__("torch")
    torch.set_rng_state(torch.tensor(state, dtype=torch.uint8))
