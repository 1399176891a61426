"""The rewards of an evaluation: checking rows for them, and turning replies into stored rollouts."""

import dataclasses
import hashlib
import inspect
import json
import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from grpo_rewards.errors import OptionError, TaskError, UserError
from grpo_rewards.evaluation.files import Record
from grpo_rewards.evaluation.replies import Reply
from grpo_rewards.recipes.owners import Owners
from grpo_rewards.rewards.base import BadGold, Reward, Row
from grpo_rewards.rewards.combined import RewardFunction, Total, reward_name, score_all
from grpo_rewards.sandbox.base import Sandbox


class Scorer:
    def __init__(
        self, rewards: Sequence[RewardFunction], weights: Sequence[float] | None, tokenizer: str | None
    ) -> None:
        if not rewards:
            raise OptionError("name a reward with --reward, or a recipe with --config")
        self.rewards = rewards
        self.weights = [float(weight) for weight in weights or [1.0] * len(rewards)]
        if len(self.weights) != len(rewards) or not all(map(math.isfinite, self.weights)):
            raise OptionError(f"give one finite weight for each of the {len(rewards)} rewards, not {self.weights}")
        self.owners = Owners(rewards)
        self.workers = 1
        """How many programs can run at once for the rows that have been checked."""
        counting = [reward_name(reward) for reward in rewards if _needs_token_ids(reward)]
        self._tokenizer = _load_tokenizer(tokenizer, counting[0]) if counting else None

    def description(self) -> list[Record]:
        """Enough to notice a change of rewards. Their arguments may hold secrets, so only a digest is kept."""
        return [
            {"name": reward_name(reward), "weight": weight, "settings": digest(_settings(reward)).hex()}
            for reward, weight in zip(self.rewards, self.weights, strict=True)
        ]

    def check(self, placed_rows: Sequence[tuple[str, Row]]) -> None:
        """Raise if a row is malformed, or if this host cannot grade it."""
        for reward in self.owners.rewards:
            tasks = []
            for place, row in placed_rows:
                try:
                    tasks += [reward.parse(row)] if reward.owns(row) else []
                except BadGold:
                    continue
                except TaskError as error:
                    raise TaskError(f"{place}: {reward.__name__}: {error}") from None
            if tasks:
                reward.prepare(tasks)
                if isinstance(sandbox := getattr(reward, "sandbox", None), Sandbox):
                    self.workers = max(self.workers, sandbox.parallelism())

    def score(self, rows: Sequence[Row], replies: Sequence[Reply], columns: Collection[str]) -> list[Record]:
        """`columns` are those of the whole data set, which a plain function may expect in every batch."""
        extras = {}
        if self._tokenizer is not None:
            texts = [((reply.reasoning or "") + reply.completion).encode(errors="replace") for reply in replies]
            encodings = self._tokenizer.encode_batch([text.decode() for text in texts], add_special_tokens=False)
            extras["completion_ids"] = [encoding.ids for encoding in encodings]
        rows = [dict.fromkeys(columns) | dict(rows[0]), *rows[1:]]
        totals = score_all(self.rewards, self.weights, [reply.messages() for reply in replies], rows, **extras)
        return [_stored(total) for total in totals]


def reward_entry(spec: str) -> tuple[str, Mapping[str, Any]]:
    """`NAME`, or `NAME: {ARGUMENT: VALUE}` as in a recipe."""
    name, brace, rest = spec.partition("{")
    try:
        arguments = YAML(typ="safe", pure=True).load(brace + rest) or {}
    except (YAMLError, RecursionError):
        raise OptionError(f"write --reward NAME or --reward 'NAME: {{ARGUMENT: VALUE}}', not {spec!r}") from None
    return name.strip().removesuffix(":"), arguments


def digest(value: Any) -> bytes:
    return hashlib.blake2b(json.dumps(value, sort_keys=True, default=repr).encode(), digest_size=16).digest()


def _stored(total: Total) -> Record:
    if total.reward is not None and not math.isfinite(total.reward):
        raise UserError(f"a reward is infinite: { {name: score.reward for name, score in total.scores.items()} }")
    main = total.main
    metrics: dict[str, float] = {}
    results: Record = {}
    for score in total.scores.values():
        metrics = {key: float(value) for key, value in score.metrics.items() if math.isfinite(value)} | metrics
        if not results and (constraints := getattr(score, "constraints", None)):
            metrics["reward_loose"] = getattr(score, "reward_loose")  # noqa: B009
            names = ("instruction_id_list", "follow_instruction_list", "follow_instruction_list_loose")
            results = dict(zip(names, map(list, zip(*constraints, strict=True)), strict=True))
    return {
        "reward": total.reward,
        "acc": None if main.correct is None else float(main.correct),
        "pred": main.pred,
        "verdict": main.verdict,
        "feedback": main.feedback,
        "scores": {name: score.reward for name, score in total.scores.items()},
        "metrics": metrics,
        **results,
    }


def _settings(value: Any) -> Any:
    """What decides a reward's verdicts, the same in every process. Where the programs run does not."""
    if isinstance(value, partial):
        return _settings([value.func, value.args, value.keywords])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.init and field.name != "sandbox"]
        return [type(value).__qualname__, {name: _settings(getattr(value, name)) for name in names}]
    if isinstance(value, Mapping):
        return {str(key): _settings(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_settings, value))
    return value if isinstance(value, str | int | float | None) else reward_name(value)


def _needs_token_ids(reward: RewardFunction) -> bool:
    if isinstance(reward, Reward):
        return getattr(reward, "needs_token_ids", False)
    parameter = inspect.signature(reward).parameters.get("completion_ids")
    return parameter is not None and parameter.default is parameter.empty


def _load_tokenizer(name: str | None, needed_by: str) -> Any:
    from tokenizers import Tokenizer  # Unlike transformers, it does not import torch.

    advice = f"{needed_by} counts tokens, so give --tokenizer a Hub name or a folder that holds tokenizer.json"
    if name is None:
        raise UserError(advice)
    file = Path(name).expanduser() / "tokenizer.json"
    try:
        tokenizer = Tokenizer.from_file(str(file)) if file.parent.exists() else Tokenizer.from_pretrained(name)
    except Exception as error:  # The library raises nothing more exact.
        raise UserError(f"{advice}. Loading {name} failed: {error}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
