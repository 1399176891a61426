"""What test code needs from the solution's process besides calls, read off its text. Most tests need none of it."""

import ast
import re
from functools import lru_cache
from typing import Any

_FILE_WORDS = {
    *("open", "os", "pathlib", "Path", "shutil", "glob", "tempfile", "sqlite3", "zipfile", "tarfile"),
    *("tmp_path", "tmp_path_factory", "tmpdir", "tmpdir_factory"),
}
_LOADERS = re.compile(
    r"pickle|syspath|sys\.path|\b(?:shelve|marshal|exec|eval|runpy|importlib|ctypes|doctest|tarfile|unpack_archive)\b"
)
"""With these a test could run a file that the solution wrote, or let it write others."""
_PATCH_WORDS = {"patch", "monkeypatch", "mock", "builtins", "stdin", "argv"}
_PATCHED_NAMES = {"builtins": {"input", "print", "open"}, "sys": {"stdin", "argv", "exit"}, "json": {"load", "dump"}}
_PATCHED_MODULES = ("random", "secrets", "uuid", "time", "getpass", "platform", "os", "os.path", "shutil", "subprocess")
_CLASS_QUERY = re.compile(r"\btype\(|\.__class__\b")


@lru_cache(1)  # Every test of a file has the same source.
def needs(source: str) -> dict[str, Any]:
    """Entries for the tester's request. The source must be valid Python."""
    words = set(re.findall(r"\b[A-Za-z]\w*", source))
    found: dict[str, Any] = {}
    if _CLASS_QUERY.search(source):
        source = found["source"] = ast.unparse(_ClassQueries().visit(ast.parse(source)))
    if "SystemExit" in words:
        found["exit_lines"] = sorted({line for node in _expecting_exit(ast.parse(source)) for line in _lines(node)})
    if words & _FILE_WORDS:
        found["files"] = "given" if _LOADERS.search(source) else "exchanged"
    if words & _PATCH_WORDS:
        modules = {module: words for module in _PATCHED_MODULES if words >= set(module.split("."))} | _PATCHED_NAMES
        found["patches"] = [(module, name) for module, names in modules.items() for name in sorted(names & words)]
    if words >= {"random", "seed"}:
        found["seeds"] = ["random", *(["numpy.random"] if words & {"np", "numpy"} else [])]
    return found


def _expecting_exit(tree: ast.AST) -> list[ast.stmt | ast.expr]:
    """The bodies of `with raises(SystemExit)` and of `try ... except SystemExit`, and `assertRaises(SystemExit, f)`."""
    found: list[ast.stmt | ast.expr] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.With | ast.Try):
            heads = node.items if isinstance(node, ast.With) else [each.type for each in node.handlers if each.type]
            found += node.body if _names_exit(*heads) else []
        elif isinstance(node, ast.Call) and "raises" in ast.dump(node.func).lower() and _names_exit(*node.args[:1]):
            found.append(node)
    return found


def _lines(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _names_exit(*nodes: ast.AST) -> bool:
    return any(isinstance(each, ast.Name) and each.id == "SystemExit" for node in nodes for each in ast.walk(node))


class _ClassQueries(ast.NodeTransformer):
    """Asks the solution for a result's class where that is compared or named.

    Elsewhere, as in `type(result)(expected)`, it would hand the solution an expected value.
    """

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        node.left, *node.comparators = map(_asked, (node.left, *node.comparators))
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.value = _asked(node.value) if node.attr == "__name__" else node.value
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Attribute) and node.func.attr.startswith("assert"):
            node.args = list(map(_asked, node.args))
        return self.generic_visit(node)


def _asked(node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(ast.Name("type"), [value], []) | ast.Attribute(value, "__class__"):
            return ast.Call(ast.Name("__type__"), [value], [])
    return node
