"""Runs one test of a data set against a solution in another process. It exits with 0 only if the test passed.

Standard input holds the test as JSON: a `prelude` and the `source` to run, the `imports` and solution `names` that it
lacks, and, for a test that needs pytest itself, its `pytest_id`. The `needs` module adds what few tests need.
"""

from __future__ import annotations

import builtins
import collections
import io
import json
import os
import re
import sys
from importlib import import_module
from types import ModuleType

from grpo_rewards.code.inside.bridge import ERROR_SLOTS, NAMING, Bridge, Handle
from grpo_rewards.code.inside.codec import CodecError, Decoder, Node, fields_of
from grpo_rewards.code.inside.files import TestFolder
from grpo_rewards.code.inside.patches import Patches, guard_stand_ins, is_plain_mock
from grpo_rewards.code.inside.sharing import Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

WRONG_EXIT = 3
"""The exit code for a failed assertion, as opposed to an error."""
_TEST_MODULE = "test_solution"
_RECURSION_LIMIT = 50_000
_OWN_SEED = 2_718_281_829
"""Not the one that every program starts with, or a solution would draw the same numbers as the tests."""


class TestSide(Bridge):
    """The solution can call and iterate over what the tests hand it, but not look into it."""

    def __init__(self, test: dict[str, Any]) -> None:
        super().__init__(
            {
                "getattr": _harmless_attribute,
                "len": len,
                "bool": bool,
                "enter": lambda value: _stand_in(value).__enter__(),
                "exit": lambda value: _stand_in(value).__exit__(None, None, None),
                **dict.fromkeys(("repr", "str", "format"), lambda value, *_: object.__repr__(value)),
                **dict.fromkeys(("copy", "deepcopy"), _own_copy),
            }
        )
        self._exception_classes: dict[tuple[str, str], type[Exception]] = {}
        self._used_as_objects: set[int] = set()
        self._exit_lines = test.get("exit_lines", ())
        self._files_changed = False
        self._shared_states: dict[str, int] = {}
        for module in test.get("seeds", ()):
            self._share_seeds(module)
        self._patches = Patches(test["patches"]) if "patches" in test else None
        self._folder = TestFolder(f"{_TEST_MODULE}.py", test["files"] == "exchanged") if "files" in test else None
        if self._folder:
            sys.path.remove(self._folder.root)
            super().ask("share_files", self._folder.root)

    def _share_seeds(self, module: str) -> None:
        names = vars(import_module(module))
        seed = names["seed"]
        seed(_OWN_SEED)

        def seed_both(*given: Any, **named: Any) -> None:
            seed(*given, **named)
            Bridge.ask(self, "seed", module, given, named)
            self._shared_states[module] = _random_state(module)

        names["seed"] = seed_both

    def ask(self, operation: str, *arguments: Any) -> Any:
        if operation in ("getattr", "setitem"):
            self._used_as_objects.add(id(arguments[0]))
        if operation == "patch":
            guard_stand_ins()
        for module, shared in list(self._shared_states.items()):
            if (state := _random_state(module)) != shared:  # Or the solution would draw what the tests just drew.
                del self._shared_states[module]
                super().ask("seed", module, (state,), {})
        for change in self._patches.changes() if self._patches else ():
            self.ask("patch", *change)
        if self._folder is None:
            return super().ask(operation, *arguments)
        self._folder.hear(Writer(self, []).items(arguments), from_tests=True)
        if any(news := self._folder.shown()):
            super().ask("put_files", *news)
        try:
            return super().ask(operation, *arguments)
        finally:
            if self._files_changed:
                self._folder.apply(super().ask("changed_files"))
                self._files_changed = False

    def parse(self, line: bytes) -> list[Any]:
        message = super().parse(line)
        if self._folder:
            self._folder.hear(message, from_tests=False)
            self._files_changed |= len(message) > 4
        return message[:4]

    def twin_number(self, value: Any) -> int | None:
        is_ours = type(value).__module__ == _TEST_MODULE and not callable(value) and fields_of(value) is not None
        return self.lend(value) if is_ours else None

    def twin(self, class_name: str, number: int) -> Any:
        if self.twin_number(self.lent[number]) is None:
            raise LookupError(number)
        return self.lent[number]

    def encode_other(self, value: Any) -> Node:
        if isinstance(value, type) and issubclass(value, Exception):
            return ["exception_class", "", value.__name__]
        return super().encode_other(value)

    def decode_other(self, node: Node) -> Any:
        if node[0] == "coroutine":
            return self._await(Handle(self, node[2]))
        if node[0] == "path" and self._folder and self._folder.hides(node[2]):
            raise CodecError("the solution gave the path of a file that the tests did not share")
        return self._exception_class(node[2]) if node[0] == "exception_class" else super().decode_other(node)

    async def _await(self, coroutine: Handle) -> Any:
        return self.ask("await", coroutine)

    def describe_error(self, error: BaseException) -> tuple[Any, ...]:
        return next(cls.__name__ for cls in type(error).__mro__ if cls.__module__ == "builtins"), str(error)

    def rebuild_error(self, *description: Any) -> BaseException:
        lineage, text, arguments, attributes = description
        cls = self._expected_exit(text) if ["builtins", "SystemExit"] in lineage else self._exception_class(lineage)
        error = cls.__new__(cls)
        error.args = arguments
        vars(error).update({name: value for name, value in attributes.items() if not name.startswith("_")})
        for name in ERROR_SLOTS if isinstance(error, (OSError, SystemExit)) else ():
            if name in attributes:
                setattr(error, name, attributes[name])
        if cls.__module__ == "solution":
            vars(error)["_text"] = text
        elif str(error) != text:
            error.args = (text,)
        return error

    def _expected_exit(self, code: str) -> type[BaseException]:
        """Any other exit ends the test here, where no `except` can swallow it."""
        frame: Any = sys._getframe()
        while frame.f_globals.get("__name__") != _TEST_MODULE or frame.f_lineno not in self._exit_lines:
            frame = frame.f_back or _finish(f"the solution called exit({code[:500]})")
        return SystemExit

    def _exception_class(self, lineage: list[list[str]]) -> type[Exception]:
        """The real class if it is a standard one that is loaded here, else a stand-in with the same ancestors.

        unittest's own exceptions would skip a test or end it early, so those are stand-ins too.
        """
        module, name = lineage[0]
        is_standard = module.split(".")[0] in sys.stdlib_module_names - {"unittest"}
        real = getattr(sys.modules.get(module), name, None) if is_standard else None
        if isinstance(real, type) and issubclass(real, Exception) and not real.__module__.startswith("unittest"):
            return real
        if (module, name) not in self._exception_classes:
            members = {"__module__": "solution", "__str__": lambda error: str(vars(error).get("_text", error.args))}
            self._exception_classes[module, name] = type(name, (self._exception_class(lineage[1:]),), members)
        return self._exception_classes[module, name]

    def equal(self, handle: Handle, other: object) -> bool:
        snapshot = self.ask("snapshot", handle)
        if not snapshot:
            return False
        root, table = json.loads(snapshot)
        if type(other) is Handle and table:
            return None not in table and snapshot == self.ask("snapshot", other)
        return Decoder(lambda _: object())(root) == other

    def hash(self, handle: Handle) -> int:
        snapshot = self.ask("snapshot", handle)
        if not snapshot:
            return id(handle)
        root, table = json.loads(snapshot)
        return hash(snapshot if table else Decoder(id)(root))

    def contains(self, handle: Handle, item: Any) -> bool:
        """A bare result never gets to answer, since it could claim to hold anything. A container under test does."""
        if id(handle) in self._used_as_objects:
            return bool(self.ask("contains", handle, item))
        return super().contains(handle, item)

    def show(self, printed: str) -> None:
        sys.stdout.write(printed)

    def disconnected(self) -> None:
        _finish("the solution ended before the test did")


def _random_state(module: str) -> int:
    """A digest that can serve as a seed."""
    names = vars(sys.modules[module])
    state = names["getstate"]()[1] if module == "random" else (*(found := names["get_state"]())[1].tolist(), found[2])
    return hash(state) % 2**32


def _own_copy(value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"the sandbox does not copy the tests' {type(value).__name__}")
    return value


def _stand_in(value: Any) -> Any:
    if not is_plain_mock(value) and not issubclass(type(value), io.IOBase):
        raise TypeError(f"the sandbox does not let the solution enter the tests' {type(value).__name__}")
    return value


def _harmless_attribute(value: Any, name: str) -> Any:
    """Other attributes could lead to frames, and so to the expected values."""
    if is_plain_mock(value):  # What it stands in for, but not its own settings and records.
        is_open = not hasattr(type(value), name) and name != "method_calls"
    else:
        is_open = issubclass(type(value), (io.IOBase, re.Pattern))
    if name in NAMING or (is_open and not name.startswith("_")):
        return getattr(value, name)
    raise AttributeError(f"the sandbox does not show {type(value).__name__}.{name} to the solution")


class SolutionModule(ModuleType):
    """What `import solution` gives the tests."""

    def __init__(self, bridge: TestSide, starred: list[str]) -> None:
        """A star import brings only the names that the tests lack, so it cannot replace one of theirs."""
        super().__init__("solution")
        vars(self).update(_bridge=bridge, __all__=starred)

    def __setattr__(self, name: str, value: Any) -> None:
        self._bridge.ask("patch", "solution", name, value)

    def __delattr__(self, name: str) -> None:
        self._bridge.ask("patch", "solution", name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name not in (found := self._bridge.ask("get", [name])):
            raise AttributeError(f"the solution does not define {name}")
        return found[name]


def _type(bridge: TestSide, value: Any) -> Any:
    if type(value) is not Handle:
        return type(value)
    return bridge.ask("type", value) if value.__class__ is Handle else value.__class__


def main() -> None:
    test = json.loads(os.read(0, os.fstat(0).st_size))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A test may hand `sys.stdin` to the solution.
    sys.stdout = io.StringIO()
    sys.setrecursionlimit(_RECURSION_LIMIT)
    try:
        bridge = TestSide(test)
        answer = bridge.ask("get", test["names"])
        found = {name: answer[name] for name in test["names"] if name in answer}
        if not found and (missing := set(test["names"]) - set(collections.__all__)):
            _finish(f"the solution does not define {', '.join(sorted(missing))}")
        sys.modules["solution"] = SolutionModule(bridge, list(found))
        namespace: dict[str, Any] = {"__name__": _TEST_MODULE, "__type__": lambda value: _type(bridge, value)}
        exec(test["imports"], namespace)
        namespace.update({name: getattr(collections, name) for name in test["names"] if name in collections.__all__})
        if test["prelude"]:
            exec(compile(test["prelude"], "prompt.py", "exec", dont_inherit=True), namespace)
        namespace.update(found)
        if test["pytest_id"]:
            _finish(_run_pytest(test["source"], test["pytest_id"], namespace))
        exec(compile(test["source"], "test.py", "exec", dont_inherit=True), namespace)
    except BaseException as error:
        trace, line = error.__traceback__, ""
        while trace is not None:
            if trace.tb_frame.f_code.co_filename == "test.py":
                line = test["source"].split("\n")[trace.tb_lineno - 1].strip().replace("__type__(", "type(")
            trace = trace.tb_next
        # pytest's own failures, such as an exception that was not raised, are not Exceptions.
        wrong = isinstance(error, AssertionError) or type(error).__name__ == "Failed"
        _finish(f"{line[:500]}\n{type(error).__name__}: {str(error)[:500]}", wrong=wrong)
    _finish(None)


def _run_pytest(source: str, test_id: str, namespace: dict[str, Any]) -> str | None:
    import linecache

    import pytest

    reports: list[Any] = []
    path, unlink = os.path.abspath(f"{_TEST_MODULE}.py"), os.unlink

    class Plugin:
        pytest_runtest_logreport = pytest_collectreport = staticmethod(lambda report: reports.append(report))

        def pytest_collection_finish(self) -> None:
            sys.setrecursionlimit(_RECURSION_LIMIT)
            # A solution could give this as the path of its output, and it holds every expected text.
            linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
            unlink(path)

    vars(builtins).update({name: value for name, value in namespace.items() if not hasattr(builtins, name)})
    with open(path, "w") as file:
        file.write(source)
    options = [
        "-q",
        "-x",
        "--tb=line",
        "--assert=plain",
        "--capture=sys",
        "-c",
        os.devnull,
        "--rootdir=.",
        "--confcutdir=.",
        "--noconftest",
        "--import-mode=importlib",  # The others put this folder on the import path.
    ]
    plugins = ["-pno:cacheprovider", "-pno:faulthandler"]
    sys.setrecursionlimit(1000)  # Collection unwraps `mock.call` to this depth, in quadratic memory.
    sys.dont_write_bytecode = True
    code = pytest.main([*options, *plugins, f"{_TEST_MODULE}.py::{test_id}"], plugins=[Plugin()])
    failure = next((report.longreprtext[-1000:] for report in reports if report.failed), None)
    if failure is not None:
        _finish(failure, wrong=True)
    return None if code == 0 else f"pytest ended with {code!r}"


def _finish(failure: str | None, *, wrong: bool = False) -> NoReturn:
    os.write(1, (failure or "").encode(errors="replace"))
    os._exit(0 if failure is None else WRONG_EXIT if wrong else 1)
