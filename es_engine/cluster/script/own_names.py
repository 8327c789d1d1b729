"""Finds in a module's source the variables, attributes and keys that each process must fill in for itself."""

import ast

_PER_PROCESS = {"mkdtemp", "mkstemp", "TemporaryDirectory", "getpid", "uuid4", "CDLL", "LoadLibrary", "getsockname"}


class OwnNames:
    """`chosen` are the names that the script assigns, and the functions that it calls with arguments."""

    def __init__(self, chosen: set[str]) -> None:
        self.chosen = set(chosen)  # and what those functions make from their arguments
        self.per_process = set(_PER_PROCESS)  # and what is made from those, such as a scratch folder
        self.set_by_functions: set[str] = set()
        self.first_use: set[str] = set()  # set after a test of one of them, as in `if not is_loaded: load()`

    def read(self, module: ast.Module) -> None:
        self.per_process |= _made_from(self.per_process, module)
        assigned = {node: _assigned(node) for node in ast.walk(module) if isinstance(node, ast.FunctionDef)}
        for function, names in assigned.items():
            self.set_by_functions |= names
            parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)} - {"self", "cls"}
            if function.name in self.chosen and names & _made_from(parameters, function):
                self.chosen |= names
            tested = {name for node in ast.walk(function) if isinstance(node, ast.If) for name in _names(node.test)}
            called = _names(function) | {function.name}
            for setter, setters_names in assigned.items():
                if setter.name in called and tested & setters_names:
                    self.first_use |= setters_names


def _made_from(origins: set[str], tree: ast.AST) -> set[str]:
    """The names whose values come from the origins, directly or by way of each other."""
    names: set[str] = set()
    assignments = [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]
    for assignment in sorted(assignments, key=lambda node: node.lineno):
        if _names(assignment.value) & (origins | names):
            names |= _assigned(assignment)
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
        case ast.Subscript(value=container):
            return _name(container)
    return ""
