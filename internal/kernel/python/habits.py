"""Gives a meaning to code that parses, but that Python would refuse at a cell's top level."""

import ast

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)


def allow(tree: ast.Module) -> None:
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
