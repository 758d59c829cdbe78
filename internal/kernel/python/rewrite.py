"""Compiles a cell, adding the display of its last value and the checks for early_exit.py."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import NamedTuple, TypeVar

from .early_exit import CHECK

# The builtin that gets the last value. The cell calls it, so that an endless repr can be stopped.
SHOW = "__show__"

Node = TypeVar("Node", bound=ast.AST)


def compile_cell(tree: ast.Module, source: str, filename: str) -> CodeType:
    if tree.body and isinstance(last := tree.body[-1], ast.Expr) and not _silenced(last, source):
        show = _at(last, ast.Call(ast.Name(SHOW, ast.Load()), [], []))
        show.args.append(last.value)
        last.value = show
    _Checks().visit(tree)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: CodeType = compile(tree, filename, "exec", flags, dont_inherit=True)
    return code


def _silenced(last: ast.stmt, source: str) -> bool:
    """Says whether a semicolon follows, which in a notebook hides the value."""
    line = source.encode().splitlines()[(last.end_lineno or 0) - 1]
    return line[last.end_col_offset :].lstrip().startswith(b";")


class _Place(NamedTuple):
    cleaning_up: bool = False  # in a finally block, which an early exit lets run
    in_cleanup_loop: bool = False  # and in a loop there, so that break does not leave the block


class _Checks(ast.NodeTransformer):
    """Adds a check wherever code could carry on after a CellExit was swallowed."""

    def __init__(self) -> None:
        self._place = _Place()

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, _check(node, self._place.cleaning_up))
        return node

    def visit_Try(self, node: ast.Try) -> list[ast.stmt]:
        finalbody = ast.Module(node.finalbody, [])
        node.finalbody = []
        self.generic_visit(node)
        with self._within(_Place(cleaning_up=True)):
            self.generic_visit(finalbody)
        node.finalbody = finalbody.body
        _pad(node.body)
        return self._then_check(node)

    visit_TryStar = visit_Try  # type: ignore[assignment, unused-ignore]

    def visit_With(self, node: ast.With | ast.AsyncWith) -> list[ast.stmt]:
        self.generic_visit(node)
        _pad(node.body)
        return self._then_check(node)

    visit_AsyncWith = visit_With

    def visit_Await(self, node: ast.Await) -> ast.expr:
        self.generic_visit(node)
        if self._place.cleaning_up:
            return node
        both = ast.Tuple([_check(node).value], ast.Load())  # (await x, check)[0]
        first = _at(node, ast.Subscript(both, ast.Constant(0), ast.Load()))
        both.elts.insert(0, node)
        return first

    def visit_For(self, node: ast.For | ast.AsyncFor | ast.While) -> list[ast.stmt]:
        with self._within(self._place._replace(in_cleanup_loop=self._place.cleaning_up)):
            self.generic_visit(node)
        if not isinstance(node, ast.AsyncFor) or self._place.cleaning_up:
            return [node]
        node.body.insert(0, _check(node))  # Each turn of an `async for` is an await.
        return self._then_check(node)

    visit_AsyncFor = visit_While = visit_For

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        """Leaving a finally block by a jump drops the exception that was in flight."""
        self.generic_visit(node)
        return [_check(node), node] if self._place.cleaning_up else [node]

    def visit_Break(self, node: ast.Break | ast.Continue) -> list[ast.stmt]:
        leaves = self._place.cleaning_up and not self._place.in_cleanup_loop
        return [_check(node), node] if leaves else [node]

    visit_Continue = visit_Break

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        with self._within(_Place()):
            return self.generic_visit(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def _then_check(self, node: ast.stmt) -> list[ast.stmt]:
        return [node] if self._place.cleaning_up else [node, _check(node)]

    @contextmanager
    def _within(self, place: _Place) -> Iterator[None]:
        outer = self._place
        self._place = place
        yield
        self._place = outer


def _check(where: ast.AST, cleaning_up: bool = False) -> ast.Expr:
    """Returns `__halt__ and __halt__(cleaning_up)`."""
    call = ast.Call(ast.Name(CHECK, ast.Load()), [ast.Constant(cleaning_up)], [])
    return _at(where, ast.Expr(ast.BoolOp(ast.And(), [ast.Name(CHECK, ast.Load()), call])))


def _pad(body: list[ast.stmt]) -> None:
    """Keeps a loop from standing first in a protected block.

    CPython charges a signal at a loop's backward jump to the instruction before the loop. If that
    lies outside the block, its finally or __exit__ is skipped.
    """
    if isinstance(body[0], ast.While):
        body.insert(0, _at(body[0], ast.Expr(ast.Name(CHECK, ast.Load()))))


def _at(where: ast.AST, new: Node) -> Node:
    for node in ast.walk(new):
        ast.copy_location(node, where)
    return new


_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)


def adapt_top_level(tree: ast.Module) -> None:
    """Makes a last `return` work, and `asyncio.run` in a cell that awaits."""
    if tree.body and isinstance(last := tree.body[-1], ast.Return):
        value = last.value or ast.copy_location(ast.Constant(None), last)
        tree.body[-1] = ast.copy_location(ast.Expr(value), last)
    if _awaits(tree):
        _AwaitInstead().visit(tree)


def _awaits(tree: ast.Module) -> bool:
    nodes: list[ast.AST] = [tree]
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith):
            return True
        if not isinstance(node, _SCOPES):
            nodes += ast.iter_child_nodes(node)
    return False


class _AwaitInstead(ast.NodeTransformer):
    """A cell that awaits runs in the event loop, where starting a loop could only raise."""

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, _SCOPES):
            return node
        self.generic_visit(node)
        match node:
            case ast.Call(
                ast.Attribute(ast.Name("asyncio"), "run") | ast.Attribute(_, "run_until_complete"),
                [awaitable],
            ) if not isinstance(awaitable, ast.Starred):
                return ast.copy_location(ast.Await(awaitable), node)
        return node
