"""Rewards on a full disk, shared, interrupted, and given rows past all reason."""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial, reduce

import pytest

from grpo_rewards import (
    CodeReward,
    LocalSandbox,
    SandboxError,
    TaskError,
    accuracy_reward,
    choice_reward,
    code_reward,
    instruction_reward,
)
from tests.conftest import fenced
from tests.small_disk import filled, run_with_small_disk

FIVE = [{"input": "", "output": "5"}]
NEVER_CLOSES = fenced("open('a', 'w').write('5' * 100_000)\nprint(len(open('a').read()) // 20_000)")
FAILS_SILENTLY = fenced("open('a', 'w').write('5')\nprint(open('a').read())")
LEAVES_NO_FILE = fenced("import tempfile\nwith tempfile.TemporaryFile() as f: f.write(bytes(100_000))\nprint(5)")
COMPILED = fenced('#include <cstdio>\nint main() { puts("5"); }', "cpp")


def judge_on_a_full_disk(folder):
    programs = [NEVER_CLOSES, FAILS_SILENTLY, LEAVES_NO_FILE, *([COMPILED] if shutil.which("g++") else [])]
    with LocalSandbox(workers=1) as sandbox:
        reward = partial(CodeReward(sandbox=sandbox), test_cases=[FIVE])
        sandbox.start()
        for program in programs:
            for spare_bytes in (0, 8192):
                assert reward([program]) == [1]
                with filled(folder, spare_bytes), pytest.raises(SandboxError, match="is full: free some space"):
                    reward([program])
        assert reward([fenced("print(5)")]) == [1]
        with filled(folder):
            assert reward([fenced("print(2 + 3)")]) == [1]


def test_a_full_disk_is_never_blamed_on_the_program(tmp_path):
    run_with_small_disk(tmp_path / "disk", judge_on_a_full_disk)


def score_from_threads(reward):
    def score(number):
        completions = [fenced(f"print({number} + {error})") for error in (0, 1, 0)]
        return reward(completions, test_cases=[[{"input": "", "output": str(number)}] * 3] * 3)

    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(score, range(32)))


def test_processes_and_threads_that_score_at_once_get_their_own_verdicts():
    with LocalSandbox(workers=2) as sandbox, ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as processes:
        reward = CodeReward(sandbox=sandbox)
        sandbox.start()
        others = processes.map(score_from_threads, [reward] * 2, timeout=300)

        assert [score_from_threads(reward), *others] == [[[1, 0, 1]] * 32] * 3


@pytest.mark.parametrize("delay", [0.01, 0.5])
def test_the_call_after_ctrl_c_gets_its_own_verdicts(delay):
    sleepers = [fenced(f"import time; time.sleep(20); print({number})") for number in range(4)]
    with LocalSandbox(workers=2) as sandbox:
        reward = CodeReward(sandbox=sandbox, cpu_seconds=60)
        sandbox.start()
        ctrl_c = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
        try:
            with pytest.raises(KeyboardInterrupt):
                ctrl_c.start()
                reward(sleepers, test_cases=[FIVE] * 4)
        finally:
            ctrl_c.cancel()

        assert reward([fenced(f"print({number})") for number in (5, 6, 5, 7)], test_cases=[FIVE] * 4) == [1, 0, 1, 0]


def nested():
    return reduce(lambda inner, _: [inner], range(20_000), [])


@pytest.mark.parametrize(
    ("reward", "row"),
    [
        (code_reward, {"verification_info": "[" * 100_000 + "]" * 100_000}),
        (code_reward, {"input_output": {"fn_name": "f", "inputs": [[nested()]], "outputs": [1]}}),
        (code_reward, {"test_list": [f"assert f({'1 + ' * 50_000}1)"]}),
        (accuracy_reward, {"solution": nested()}),
        (instruction_reward, {"instruction_id_list": ["punctuation:no_comma"], "kwargs": repr(["x" * 2_000_000])}),
    ],
)
def test_a_row_past_the_limits_is_refused_by_its_number(reward, row):
    with pytest.raises(TaskError, match="row 0"):
        reward(["text"], **{column: [value] for column, value in row.items()})


def test_depth_does_not_matter_in_a_column_that_is_not_read():
    assert choice_reward(["A", "B"], answer=["A", "A"], notes=[nested(), nested()]) == [1, 0]


def test_a_memory_limit_may_be_larger_than_the_kernel_can_count():
    assert code_reward([fenced("print(5)")], test_cases=[FIVE], memory_limit=[sys.maxsize]) == [1]
