"""Runs one test of a data set against a solution in another process. It exits with 0 only if the test passed.

Standard input holds the test as JSON: a `prelude` and the `source` to run, the `imports` and solution `names` that it
lacks, and, for a test that needs pytest itself, its `pytest_id`.
"""

from __future__ import annotations

import builtins
import collections
import io
import json
import os
import re
import sys
from types import ModuleType

from grpo_rewards.code.inside.bridge import NAMING, Bridge, Handle
from grpo_rewards.code.inside.codec import Decoder, Node, fields_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WRONG_EXIT = 3
"""The exit code for a failed assertion, as opposed to an error."""
_TEST_MODULE = "test_solution"


class TestSide(Bridge):
    """The solution can call and iterate over what the tests hand it, but not look into it."""

    def __init__(self) -> None:
        super().__init__(
            {
                "getattr": _harmless_attribute,
                "len": len,
                "bool": bool,
                **dict.fromkeys(("repr", "str", "format"), lambda value, *_: object.__repr__(value)),
                **dict.fromkeys(("copy", "deepcopy"), _own_copy),
            }
        )
        self._exception_classes: dict[tuple[str, str], type[Exception]] = {}
        self._used_as_objects: set[int] = set()

    def ask(self, operation: str, *arguments: Any) -> Any:
        if operation in ("getattr", "setitem"):
            self._used_as_objects.add(id(arguments[0]))
        return super().ask(operation, *arguments)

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
        return self._exception_class(node[2]) if node[0] == "exception_class" else super().decode_other(node)

    async def _await(self, coroutine: Handle) -> Any:
        return self.ask("await", coroutine)

    def describe_error(self, error: Exception) -> tuple[Any, ...]:
        return next(cls.__name__ for cls in type(error).__mro__ if cls.__module__ == "builtins"), str(error)

    def rebuild_error(self, *description: Any) -> BaseException:
        lineage, text, arguments, attributes = description
        cls = self._exception_class(lineage)
        error = cls.__new__(cls)
        error.args = arguments
        vars(error).update({name: value for name, value in attributes.items() if not name.startswith("_")})
        if cls.__module__ == "solution":
            vars(error)["_text"] = text
        elif str(error) != text:
            error.args = (text,)
        return error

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


def _own_copy(value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"the sandbox does not copy the tests' {type(value).__name__}")
    return value


def _harmless_attribute(value: Any, name: str) -> Any:
    """Other attributes could lead to frames, and so to the expected values."""
    if name in NAMING or (isinstance(value, (io.StringIO, io.BytesIO, re.Pattern)) and not name.startswith("_")):
        return getattr(value, name)
    raise AttributeError(f"the sandbox does not show {type(value).__name__}.{name} to the solution")


class SolutionModule(ModuleType):
    """What `import solution` gives the tests."""

    def __init__(self, bridge: TestSide, starred: list[str]) -> None:
        """A star import brings only the names that the tests lack, so it cannot replace one of theirs."""
        super().__init__("solution")
        self._bridge, self.__all__ = bridge, starred

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name not in (found := self._bridge.ask("get", [name])):
            raise AttributeError(f"the solution does not define {name}")
        return found[name]


def main() -> None:
    test = json.loads(os.read(0, os.fstat(0).st_size))
    sys.stdout = io.StringIO()
    sys.setrecursionlimit(50_000)
    try:
        bridge = TestSide()
        answer = bridge.ask("get", test["names"])
        found = {name: answer[name] for name in test["names"] if name in answer}
        if not found and (missing := set(test["names"]) - set(collections.__all__)):
            _finish(f"the solution does not define {', '.join(sorted(missing))}")
        sys.modules["solution"] = SolutionModule(bridge, list(found))
        namespace: dict[str, Any] = {"__name__": _TEST_MODULE}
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
                line = test["source"].split("\n")[trace.tb_lineno - 1].strip()
            trace = trace.tb_next
        # pytest's own failures, such as an exception that was not raised, are not Exceptions.
        wrong = isinstance(error, AssertionError) or type(error).__name__ == "Failed"
        _finish(f"{line[:500]}\n{type(error).__name__}: {str(error)[:500]}", wrong=wrong)
    _finish(None)


def _run_pytest(source: str, test_id: str, namespace: dict[str, Any]) -> str | None:
    import pytest

    reports: list[Any] = []

    class Plugin:
        pytest_runtest_logreport = pytest_collectreport = staticmethod(lambda report: reports.append(report))

    vars(builtins).update({name: value for name, value in namespace.items() if not hasattr(builtins, name)})
    with open(f"{_TEST_MODULE}.py", "w") as file:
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
    ]
    plugins = ["-pno:cacheprovider", "-pno:faulthandler"]
    code = pytest.main([*options, *plugins, f"{_TEST_MODULE}.py::{test_id}"], plugins=[Plugin()])
    failure = next((report.longreprtext[-1000:] for report in reports if report.failed), None)
    if failure is not None:
        _finish(failure, wrong=True)
    return None if code == 0 else f"pytest ended with {code!r}"


def _finish(failure: str | None, *, wrong: bool = False) -> None:
    os.write(1, (failure or "").encode(errors="replace"))
    os._exit(0 if failure is None else WRONG_EXIT if wrong else 1)
