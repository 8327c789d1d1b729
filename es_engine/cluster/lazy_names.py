"""Finds the variables that a module fills in by itself on first use, as in `if _simulator is None: _simulator = ...`.

Each process must do that for itself. A worker that was sent `_is_loaded = True` would never load anything.
"""

import ast
import dis
import inspect
from pathlib import Path

from es_engine.cluster.digests import is_users_namespace
from es_engine.user_modules import syntax_of


def lazy_names(file: Path) -> set[str]:
    """The globals, attributes and keys that a function sets, itself or by a call, after testing whether one is set."""
    tree = syntax_of(file)
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    assigned = {function: _assigned(function) for function in functions}
    lazy: set[str] = set()
    setters = set()
    for function in functions:
        tested = _tested(function)
        called = {_name(node.func) for node in ast.walk(function) if isinstance(node, ast.Call)}
        for other in functions:
            if (other is function or other.name in called) and tested & assigned[other]:
                lazy |= assigned[other]
                setters.add(other)
    for function in functions:
        has_parameters = any(parameter.arg not in ("self", "cls") for parameter in function.args.args)
        if has_parameters and function not in setters:  # The script may have passed it the value.
            lazy -= assigned[function]
    return lazy


def names_that_callers_assign() -> set[str]:
    """The attributes that the user's code on the current stack assigns to, such as `GOAL` in `model.GOAL = 2`."""
    names = set()
    frame = inspect.currentframe()
    while frame is not None:
        if is_users_namespace(frame.f_globals):
            names |= {step.argval for step in dis.get_instructions(frame.f_code) if step.opname == "STORE_ATTR"}
        frame = frame.f_back
    return names


def _assigned(function: ast.FunctionDef) -> set[str]:
    names = set()
    for node in ast.walk(function):
        if isinstance(node, ast.Global):
            names.update(node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            is_of_new_object = function.name == "__init__" and _name(node.value) == "self"
            if not is_of_new_object:
                names.add(_name(node))
    return names - {""}


def _tested(function: ast.FunctionDef) -> set[str]:
    """The names that are tested for being set, and the counters that are tested at all, as in `if starts > 1`."""
    counters = {_name(node.target) for node in ast.walk(function) if isinstance(node, ast.AugAssign)}
    names: set[str] = set()
    for statement in ast.walk(function):
        if isinstance(statement, ast.If):
            nodes = list(ast.walk(statement.test))
            if not any(isinstance(node, ast.Lt | ast.LtE | ast.Gt | ast.GtE | ast.Eq | ast.NotEq) for node in nodes):
                names.update(map(_name, nodes))
            names |= counters.intersection(map(_name, nodes))
    return names


def _name(node: ast.AST) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return name
        case ast.Subscript(slice=ast.Constant(value=str(key))):
            return key
    return ""
