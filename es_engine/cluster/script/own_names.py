"""Finds in a module's source the variables, attributes and keys that each process must fill in for itself."""

import ast

_PER_PROCESS = {"mkdtemp", "mkstemp", "TemporaryDirectory", "getpid", "uuid4", "CDLL", "LoadLibrary", "getsockname"}


def per_process_names(module: ast.Module, known: set[str]) -> set[str]:
    """Those made from a scratch folder, a process id or a C library, directly or by way of each other or of `known`."""
    names = _PER_PROCESS | known
    assignments = [node for node in ast.walk(module) if isinstance(node, ast.Assign)]
    for assignment in sorted(assignments, key=lambda node: node.lineno):
        if names & _names(assignment.value):
            names |= _assigned(assignment)
    return names


def first_use_names(module: ast.Module) -> set[str]:
    """Those that a function sets, itself or by a call, after testing one of them, as in `if not is_loaded: load()`."""
    functions = [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)]
    assigned = {function: _assigned(function) for function in functions}
    names: set[str] = set()
    for function in functions:
        tested = {name for node in ast.walk(function) if isinstance(node, ast.If) for name in _names(node.test)}
        mentioned = _names(function)
        for other in functions:
            if (other is function or other.name in mentioned) and tested & assigned[other]:
                names |= assigned[other]
    return names


def _assigned(tree: ast.AST) -> set[str]:
    """Without a function's local variables."""
    declared = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
    targets = [node for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Store)]
    if isinstance(tree, ast.FunctionDef):
        targets = [node for node in targets if not isinstance(node, ast.Name) or node.id in declared]
    return {_name(node) for node in targets} - {""}


def _names(tree: ast.AST) -> set[str]:
    return {_name(node) for node in ast.walk(tree)} - {""}


def _name(node: ast.AST) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
    return ""
