"""Tests that are code: `assert` lines, HumanEval's `check`, and pytest functions.

The code is only parsed here. This decides which of its names are the solution's; it runs in the sandbox.
"""

import ast
import builtins
import collections
import json
import symtable
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TypeVar

from grpo_rewards.code.calls import call_test
from grpo_rewards.code.needs import needs
from grpo_rewards.code.tasks import Call, ScriptTest, Test
from grpo_rewards.errors import TaskError
from grpo_rewards.text import shorten

Parsed = TypeVar("Parsed")

_BUILTINS = frozenset(vars(builtins)) | {"__file__"}
_MODULES = {name: name for name in (*sys.stdlib_module_names, "pytest", "numpy")} | {"np": "numpy"}
_STARRED = (
    "bisect",
    "collections",
    "functools",
    "heapq",
    "itertools",
    "math",
    "operator",
    "random",
    "string",
    "typing",
)
_WRAPPERS = ("sorted", "set", "list", "tuple", "len", "abs", "round", "str")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_PYTEST_HOOKS = ("setup", "teardown", "setUp", "tearDown", "pytest")
_MAX_LITERAL_CHARACTERS = 4000


def parse_python(source: str, name: str) -> ast.Module:
    return _parsed(lambda: ast.parse(source), name)


def _parsed(parse: Callable[[], Parsed], name: str) -> Parsed:
    try:
        with warnings.catch_warnings(action="ignore"):
            return parse()
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise TaskError(f"{name} is not valid Python: {error}") from None


@dataclass
class _Names:
    """The global names of some test code."""

    used: set[str] = field(default_factory=set)
    bound: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    compared: set[str] = field(default_factory=set)
    """Called to make one side of a comparison."""
    imported: set[str] = field(default_factory=set)
    """Top-level packages."""

    @classmethod
    def of(cls, source: str, name: str) -> "_Names":
        names = cls()
        for node in ast.walk(parse_python(source, name)):
            names.called.update(_callee(node))
            if isinstance(node, ast.Compare):
                names.compared.update(*map(_callee, (node.left, *node.comparators)))
            elif isinstance(node, ast.Import):
                names.imported.update(alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names.imported.add((node.module or "").split(".")[0])
                if node.names[0].name == "*" and node.module in _STARRED:
                    names.bound.update(vars(import_module(node.module)))
        scopes = [_parsed(lambda: symtable.symtable(source, name, "exec"), name)]
        for scope in scopes:
            scopes += scope.get_children()
            for symbol in scope.get_symbols():
                # `is_global` takes any function that is named "top" for the module.
                if scope is scopes[0] or (symbol.is_global() and not symbol.is_local()):
                    (names.bound if symbol.is_assigned() or symbol.is_imported() else names.used).add(symbol.get_name())
        return names

    @property
    def trusted(self) -> dict[str, str]:
        """Imports for the names that the code lacks and that must not be the solution's."""
        free = self.used - self.bound - _BUILTINS
        # A module cannot be called, so `copy(x)` is the solution's.
        found = {name: f"import {_MODULES[name]} as {name}" for name in (free - self.called) & _MODULES.keys()}
        containers = free & self.compared & set(collections.__all__)
        if free - found.keys() - containers:
            found |= {name: f"from collections import {name}" for name in containers}
        return found

    @property
    def unknown(self) -> set[str]:
        return self.used - self.bound - _BUILTINS - self.trusted.keys()


def _callee(node: ast.AST) -> list[str]:
    return [node.func.id] if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else []


def _script(
    label: str, source: str, names: _Names, own: set[str], prelude: str = "", pytest_id: str = ""
) -> ScriptTest:
    imports = "\n".join(line for name, line in sorted(names.trusted.items()) if name not in own)
    request = {"source": source, "names": sorted(own), "imports": imports, "prelude": prelude, "pytest_id": pytest_id}
    request |= _parsed(lambda: needs(source, "type" in own), label)
    return ScriptTest(label, json.dumps(request).encode(), bool(pytest_id) or "pytest" in names.imported | names.used)


def assert_tests(lines: Sequence[str], setup: str, name: str, entry_point: str | None) -> list[Test]:
    """One test for each string. `setup` runs before each."""
    trees = [parse_python(line.strip(), f"{name}[{number}]") for number, line in enumerate(lines)]
    setup_tree = parse_python(setup, f"the set-up code of {name}")
    only_imports = all(isinstance(node, ast.Import | ast.ImportFrom) for node in setup_tree.body)
    trusted = _BUILTINS | _Names.of(setup, name).bound if setup_tree.body else _BUILTINS
    literal = [
        _literal_call(tree.body[0])
        if only_imports and len(tree.body) == 1 and len(line) < _MAX_LITERAL_CHARACTERS
        else None
        for line, tree in zip(lines, trees, strict=True)
    ]
    literal = [call if call and call[0] not in trusted else None for call in literal]
    names = [
        None if call else _Names.of(f"{setup}\n{line.strip()}", name) for call, line in zip(literal, lines, strict=True)
    ]

    shadowed = {entry_point} if entry_point and entry_point.isidentifier() else set()
    if not any(each is None or each.unknown or "solution" in each.imported for each in names):
        shadowed |= {call for tree in trees for call in _outermost_call(tree)}
    tests: list[Test] = []
    for line, call, used in zip(lines, literal, names, strict=True):
        if call is not None:
            tests.append(call_test(call[0], [call[1]], from_json=False))
        elif used is not None:
            own = used.unknown | (shadowed & used.used)
            tests.append(_script(shorten(line.strip()), f"{setup}\n{line.strip()}", used, own))
    return tests


def _literal_call(statement: ast.stmt) -> tuple[str, Call] | None:
    """The parts of `assert f(literals) == literal`, which needs no second process."""
    match statement:
        case ast.Assert(ast.Compare(ast.Call(ast.Name(function), arguments, []), [ast.Eq()], [expected])):
            try:
                if "Ellipsis" not in repr(values := [ast.literal_eval(each) for each in (*arguments, expected)]):
                    return function, Call(tuple(values[:-1]), (values[-1],))
            except (ValueError, TypeError):
                pass
    return None


def _literal_check(tree: ast.Module) -> list[Call]:
    """The calls of a `check` that is nothing but such assertions, else none."""
    match [node for node in tree.body if not _does_nothing(node)]:
        case [ast.FunctionDef("check", ast.arguments([], [ast.arg(candidate)]), body, [])]:
            found = [_literal_call(statement) for statement in body if not _does_nothing(statement)]
            calls = [each[1] for each in found if each and each[0] == candidate]
            return calls if len(calls) == len(found) else []
    return []


def _does_nothing(statement: ast.stmt) -> bool:
    match statement:
        case (
            ast.Expr(ast.Constant()) | ast.Pass() | ast.Assert(ast.Constant(True)) | ast.Assign([ast.Name("METADATA")])
        ):
            return True
    return False


def _outermost_call(tree: ast.AST) -> list[str]:
    calls = [name for node in ast.walk(tree) for name in _callee(node)]
    return ([name for name in calls if name not in _WRAPPERS] or calls)[:1]


def module_tests(source: str, name: str, entry_point: str | None, prelude: str) -> list[Test]:
    """A file that defines `check(candidate)`, holds pytest tests, or is a script of assertions."""
    tree = parse_python(source, name)
    if any(isinstance(node, ast.FunctionDef) and node.name == "check" for node in tree.body):
        if (
            entry_point
            and entry_point.isidentifier()
            and len(source) < _MAX_LITERAL_CHARACTERS
            and (calls := _literal_check(tree))
        ):
            return [call_test(entry_point, calls, from_json=False)]
        if entry_point:
            return [_check_test(source, name, entry_point, prelude)]
        if "check" not in _Names.of(source, name).called:
            raise TaskError(f"{name} defines check(), so the row needs an entry_point")
    names = _Names.of(source, name)
    if tests := list(_pytest_tests(source, tree, names)):
        return tests
    if not any(isinstance(node, ast.Assert) for node in ast.walk(tree)):
        raise TaskError(f"{name} holds no check(candidate), test function or assertion")
    return assert_tests([source], "", name, entry_point)


def _check_test(source: str, name: str, entry_point: str, prelude: str) -> ScriptTest:
    """Only the entry point is the solution's. Helpers come from the prompt, where a solution cannot change them."""
    entry = _Names.of(entry_point, "entry_point").used
    names = _Names.of(source, name)
    helpers = names.unknown - entry
    if helpers and (missing := helpers - _Names.of(prelude, "prompt").bound):
        raise TaskError(f"{name} uses {', '.join(sorted(missing))}, which the row's prompt must define as Python")
    return _script(f"check({entry_point})", f"{source}\ncheck({entry_point})", names, entry, prelude if helpers else "")


def _pytest_tests(source: str, tree: ast.Module, names: _Names) -> Iterator[Test]:
    """Starting pytest takes far longer than a test, so a file of bare functions does without."""
    found: dict[str, ast.FunctionDef] = {}
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test"):
            found[node.name] = node
        elif isinstance(node, ast.ClassDef) and (node.name.startswith("Test") or "TestCase" in ast.dump(node)):
            methods = (each for each in node.body if isinstance(each, ast.FunctionDef) and each.name.startswith("test"))
            found.update({f"{node.name}::{method.name}": method for method in methods})
    bare = (
        not any(name.startswith(_PYTEST_HOOKS) and name != "pytest" for name in names.bound)
        and not any(isinstance(node, _DEFINITIONS) and node.decorator_list for node in tree.body)
        and not any(function.args.args for function in found.values())
    )
    for test_id, function in found.items():
        if any(ast.unparse(mark).partition("(")[0].endswith(("skip", "xfail")) for mark in function.decorator_list):
            continue
        if bare:
            yield _script(test_id, f"{source}\n{test_id}()", names, names.unknown)
        else:
            yield _script(test_id, source, names, names.unknown, pytest_id=test_id)
