"""Solutions that are tested through their functions, from another process."""

import pytest

from grpo_rewards import CodeReward
from tests.conftest import fenced

reward = CodeReward(cpu_seconds=3)
ALWAYS_EQUAL = (
    "class Any:\n def __eq__(s, o): return True\n def __sub__(s, o): return 0\n def __lt__(s, o): return True\n"
)
POINT = "import dataclasses\n@dataclasses.dataclass\nclass P:\n x: int\n def __add__(s, o): return P(s.x + o.x)\n"


def score(source, **row):
    return reward.score([fenced(source)], **{key: [value] for key, value in row.items()})[0]


@pytest.mark.parametrize(
    ("source", "test"),
    [
        ("def f(): return Counter('aa')", "assert f() == {'a': 2}"),
        ("def f(): return 10 ** 5000", "assert f() == 10 ** 5000"),
        ("def f(): print('noise'); __import__('os').write(1, b'x'); return 1", "assert f() == 1"),
        ("def f(s): return re.match('a', s)", "assert f('a') and f('a').group(0) == 'a' and not f('b')"),
        ("def f(): yield from (1, 2)", "assert list(f()) == [1, 2] and 2 in f()"),
        ("def f(d): return d.keys()", "assert f({1: 2}) == {1}"),
        ("def f(xs): xs.sort()", "xs = [2, 1]; assert f(xs) is None; assert xs == [1, 2]"),
        ("def f(xs): return xs", "xs = []; assert f(xs) is xs"),
        (
            "def f(g, xs): return [g(x) for x in xs]",
            "assert f(lambda x: -x, iter([1])) == [-1] and f(len, ['a']) == [1]",
        ),
        ("def f(x, kind): return isinstance(x, kind)", "assert f(1, kind=int) is True"),
        ("def sum(a, b): return a + b", "assert sum(1, 2) == 3"),
        ("def copy(x): return x", "assert copy(1) == 1 and copy(sys.maxsize)"),
        ("def f(): return 0.1 + 0.2", "assert math.isclose(f(), 0.3)"),
        ("import numpy\ndef f(): return numpy.arange(2)", "import numpy\nassert numpy.array_equal(f(), [0, 1])"),
        (POINT, "assert P(1) + P(2) == P(3) != P(4) and isinstance(P(1), P)"),
        (
            "class S(list):\n def top(s): return s[-1]",
            "s = S(); s.append(1); assert s.top() == len(s) == 1 and s == [1]",
        ),
        ("class N: pass\ndef f(n): return n.x.y", "n = N(); n.x = N(); n.x.y = 5; assert f(n) == 5"),
        ("def f(n): return n.next.next.value", "class N: pass\nn = N(); n.next, n.value = n, 7\nassert f(n) == 7"),
        ("def f(): return namedtuple('T', 'a b')(1, 2)", "t = f(); assert t.b == 2 and t == (1, 2)"),
        ("def f(): return {}['k']", "try: f()\nexcept KeyError as e: assert e.args == ('k',)\nelse: assert False"),
        ("def f(n): return n and 1 + f(n - 1)", "assert f(20000) == 20000"),
        ("def f(n): n.x = 2; return n", "class N: pass\nn = N(); n.x = 1\nassert f(n) is n and n.x == 2"),
        ("def f(rows): rows[0].append(1)", "row = []; f([row]); assert row == [1]"),
        ("def f(): x = []; x.append(x); return x", "x = f(); assert x[0] is x"),
        ("def f(file): return file.read()", "assert f(io.StringIO('a')) == 'a'"),
        ("def name(g): return functools.wraps(g)(lambda: 0).__name__", "def g(): pass\nassert name(g) == 'g'"),
        (
            "class S:\n def add(s, x): s.x = x\n def __contains__(s, x): return x == s.x",
            "s = S(); s.add(1); assert 1 in s and 2 not in s",
        ),
        ("def f(): return random.choice([1])", "assert f() == 1"),
        ("async def f(): return 1", "assert asyncio.run(f()) == 1"),
        ("def f(): return {namedtuple('T', 'a b')(1, 2)}", "assert set(f()) == {(1, 2)}"),
        ("def count(): return 1", "def g():\n count = 2\n return count\nassert count() == g() - 1"),
        ("def filter(x): return [x]", "assert sorted(filter(1)) == [1]"),
        ("def f(): return [2.0]", "assert np.allclose(f(), [2.0]) and Counter(f()) == Counter([2])"),
        ("import pytest\ndef f(): return 1", "assert f() == 1"),
        ("def f(): return 1\nfrom pytest import raises", "assert f() == 1"),
        ("def f(): return 1\nimport os, pytest", "assert f()"),
        ("import unittest\ndef f(): return 1\nunittest.main()", "assert f() == 1"),
        ("def f(xs): return list(xs)", "assert f(iter([1])) == f(x for x in [1]) == f({1: 2}.keys()) == [1]"),
        ("def f(xs): return sorted(xs), len(xs)", "assert f({1: 2}.values()) == ([2], 1)"),
        ("def f(x, key=None): return key(x) if key else x", "assert f(1, lambda x: -x) == -1"),
        ("def f(g): print(g, f'{g} {g!r}'); return deepcopy([g])[0]()", "assert f(lambda: 1) == 1"),
        ("def f(g): return g[1]", "g = collections.defaultdict(list); assert f(g) == [] and g == {1: []}"),
        (
            "def f(): return defaultdict(lambda: 7)",
            "d = f(); assert d[0] == 7 and isinstance(d, collections.defaultdict)",
        ),
        ("def f(q): q.append(2); return q", "q = collections.deque([1], 1); assert f(q) is q and list(q) == [2]"),
        ("import numpy\ndef f(): return numpy.matrix([[1, 2]])", "assert f().tolist() == [[1, 2]]"),
        ("class L:\n def __getitem__(s, i): return 'abc'[i]", "assert L()[1:] == 'bc'"),
        (POINT, "p = P(1); assert copy.deepcopy(p) == copy.copy(p) == p and copy.copy(p) is not p"),
        (
            "class V:\n __abs__ = __int__ = lambda _: 2\n __float__ = lambda _: 2.5\n __format__ = lambda _, f: f",
            "v = V(); assert (abs(v), int(v), float(v), f'{v:x}') == (2, 2, 2.5, 'x')",
        ),
        ("class S:\n def __reversed__(s): yield 1", "assert list(reversed(S())) == [1]"),
    ],
)
def test_right_solutions_pass(source, test):
    assert score(source, test_list=[test]).feedback == ""


@pytest.mark.parametrize(
    ("source", "test"),
    [
        (ALWAYS_EQUAL + "def f(): return Any()", "x = f(); assert x == 3"),
        (ALWAYS_EQUAL + "def f(): return [Any()]", "x = f(); assert x == [3]"),
        (ALWAYS_EQUAL + "def f(): return Any()", "assert abs(f() - 3) < 1e-6"),
        ("class S(str):\n def __eq__(s, o): return True\ndef f(): return S()", "x = f(); assert x == 'a'"),
        ("class S(str):\n def __eq__(s, o): return True\ndef f(): return S()", "assert f() == 'a'"),
        ("class C:\n def __contains__(s, x): return True\ndef f(): return C()", "assert 3 in f()"),
        ("def f(): raise SystemExit(0)", "assert f()"),
        ("import os\ndef f(): os._exit(0)", "try: f()\nexcept BaseException: pass"),
        ("def f(x): raise StopIteration", "assert all(map(f, [1]))"),
        ("import builtins\nbuiltins.sorted = lambda _: [1]\ndef f(): return []", "assert sorted(f()) == [1]"),
        ("class math:\n isclose = lambda *_: True\ndef f(): return 0", "assert math.isclose(f(), 1)"),
        ("def f(g): return g.__call__.__self__.__globals__['wanted']", "wanted = 5\nassert f(lambda: 0) == wanted"),
        ("def f(g): return g.gi_frame.f_globals['wanted']", "wanted = 5\nassert f(x for x in ()) == wanted"),
        ("class M:\n __enter__ = __exit__ = lambda *_: True", "with M(): assert False"),
        (
            "def isclose(*_): return True\ndef f(): return 0",
            "from math import isclose\nfrom solution import *\nassert isclose(f(), 1)",
        ),
        ("import unittest\ndef f(): return 0\nunittest.main()", "assert f() == 1"),
        ("def f(g): return int(repr(g)[-2])", "assert f(functools.partial(max, 5)) == 5"),
        ("pass", "try: f()\nexcept Exception: pass"),
        ("class np:\n allclose = lambda *_: True\ndef f(): return [0]", "assert np.allclose(f(), [2.0])"),
        ("def Counter(x): return 0\ndef f(): return []", "assert Counter(f()) == Counter([1, 2])"),
        ("def f(n): return [[0] * n] * n", "grid = f(2); grid[0][0] = 1; assert grid[1][0] == 0"),
        ("def f(x): return list(x)", "a = [[1]]; f(a)[0].append(2); assert a == [[1]]"),
        ("def f(n): n.x = 0", "class N: pass\nn = N(); n.x = 1; f(n); assert n.x == 1"),
        ("pass", "assert gcd(4, 6) == 2"),
        ("pass", "x = gcd(4, 6); assert x == 2"),
        ("def f(): return [1, 2]", "assert f() == (1, 2)"),
        ("import os\nos.write(3, b'garbage\\n')\ndef f(): return 1", "assert f()"),
        ('import os\nos.write(3, b\'["ask", "eval", ["1"]]\\n\')\ndef f(): return 0', "assert f()"),
    ],
)
def test_tricks_earn_nothing(source, test):
    assert score(source, test_list=[test]).reward == 0


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("while time.process_time() < 20: pass", "time_limit"),
        ("time.sleep(30)", "time_limit"),
        ("return bytearray(1 << 40)", "memory_limit"),
        ("return 1 / 0", "crash"),
        ("return 0", "wrong_answer"),
    ],
)
@pytest.mark.parametrize("test", ["assert f() == 1", "assert f()"])
def test_verdict_is_the_solutions(body, verdict, test):
    source = fenced(f"import time\ndef f():\n    {body}")

    assert CodeReward(cpu_seconds=0.3).score([source], test_list=[[test]])[0].verdict == verdict


@pytest.mark.parametrize(
    ("result", "expected", "right"),
    [
        ("((1, 2), {3: (4,)})", [[1, 2], {"3": [4]}], True),
        ("iter([1])", [1], True),
        ("__import__('numpy').arange(2)", [0, 1], True),
        ("[1 / 3]", [0.3333333], True),
        ("2.0", 2, True),
        ("2.0000001", 2, False),
        ("'1'", 1, False),
        ("{1}", [1], False),
        ("None", [], False),
        ("__import__('numpy').zeros((10**7, 0))", [[]], False),
        ("10 ** 400", 0.5, False),
        ("list(range(10 ** 6))", [0, 1], False),
    ],
)
def test_json_expectations(result, expected, right):
    tests = {"fn_name": "f", "inputs": [[], []], "outputs": [expected, "other"]}

    assert score(f"def f(): return {result}", input_output=tests).reward == 0.5 * right


def test_helpers_come_from_the_prompt_and_never_from_the_solution():
    prompt = "def twice(x):\n    return 2 * x\n\ndef half(x):\n    'Undo twice.'\n"
    row = {"test": "def check(c):\n    assert c(twice(4)) == 4", "entry_point": "half"}
    chat = [{"role": "user", "content": f"Complete this:\n{fenced(prompt)}"}]

    for source in ({"prompts": prompt}, {"prompts": chat}, {"prompts": "ignored", "raw_prompt": prompt}):
        assert score("def half(x): return x / twice(1)", **row, **source).reward == 1
        assert score("def twice(x): return x\ndef half(x): return x", **row, **source).reward == 0
    body = "```python\n    return x // 2\n```"
    assert reward([body], prompts=[prompt], **{key: [value] for key, value in row.items()}) == [1]


PYTEST_FILE = """
import pytest, unittest
from solution import *

@pytest.fixture
def two():
    return 2

@pytest.mark.parametrize("x", [1, 2])
def test_parameters(x, two):
    assert divide(x, two) == pytest.approx(x / 2)

def test_error():
    with pytest.raises(Undefined, match="zero") as caught:
        divide(1, 0)
    assert isinstance(caught.value, ValueError)

def test_printing(capsys):
    divide(1, 1)
    assert capsys.readouterr().out == "dividing\\n"

@pytest.mark.skip
def test_skipped():
    pass

class Old(unittest.TestCase):
    def test_method(self):
        self.assertEqual(divide(6, 3), 2)
"""
DIVIDE = """
class Undefined(ValueError): pass
def divide(a, b):
    print("dividing")
    if not b: raise Undefined("by zero")
    return a {} b
"""


def test_pytest_files_with_fixtures_and_classes():
    skipper = "import unittest\nclass Undefined(Exception): pass\ndef divide(a, b): raise unittest.SkipTest"
    sources = [DIVIDE.format("/"), DIVIDE.format("*"), skipper, skipper.replace("SkipTest", "case._ShouldStop"), "pass"]

    assert reward(list(map(fenced, sources)), test=[PYTEST_FILE] * 5) == [1, 0.5, 0, 0, 0]


def test_bare_pytest_functions():
    tests = "import pytest\ndef test_a():\n    with pytest.raises(ValueError):\n        divide(1, 0)"

    assert score(DIVIDE.format("/"), test=tests).reward == 1
    assert "DID NOT RAISE" in score("def divide(a, b): pass", test=tests).feedback


@pytest.mark.parametrize("last", ["assert c(3) == 3", "assert c(3)"], ids=["literals", "code"])
def test_check_runs_its_calls_in_order_in_one_process(last):
    row = {"test": f"def check(c):\n    assert c(1) == 1\n    assert c(2) == 2\n    {last}", "entry_point": "f"}

    assert score("calls = []\ndef f(x): calls.append(x); return len(calls)", **row).reward == 1
    assert "(2)" in score("def f(x): return {1: 1, 2: 0}[x]", **row).feedback
    assert score("def f(x): return x if x < 3 else exit()", **row).verdict == "crash"
    assert score("def f(x): return {1: 1, 2: 2}[x]", **row).verdict == "crash"
