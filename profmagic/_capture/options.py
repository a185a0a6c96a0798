"""What to record, checked before anything runs. The magic and `profile()` share this."""

from __future__ import annotations

import os
import re
from dataclasses import asdict, dataclass
from typing import Any

from profmagic._capture.steps.schedule import Schedule
from profmagic._errors import OptionError

STEP_SIGNALS = ("auto", "loop", "optimizer", "forward", "manual", "cell")
BACKENDS = ("auto", "torch", "paddle", "jax")
DEVICES = ("auto", "cpu", "cuda", "xpu", "npu", "mps", "xla")
SCHEDULE_WORDS = ("wait", "warmup", "active", "repeat", "skip_first")


@dataclass(frozen=True)
class Options:
    schedule: Schedule
    stop: bool = False
    step_on: str = "auto"
    loop_line: int | None = None
    backend: str = "auto"
    device: str = "auto"
    shapes: bool = True
    memory: bool = True
    stack: bool = False
    budget_mb: float | None = None
    dir: str | None = None
    name: str | None = None

    def as_json(self) -> dict[str, Any]:
        plain = asdict(self)
        return {**plain.pop("schedule"), **plain}

    @classmethod
    def from_json(cls, plain: dict[str, Any]) -> Options:
        others = {key: value for key, value in plain.items() if key not in SCHEDULE_WORDS}
        return cls(Schedule(**{word: plain[word] for word in SCHEDULE_WORDS}), **others)


def checked_options(
    *,
    steps: tuple[int, int] | None = None,
    step_on: str = "auto",
    budget: float | None = None,
    dir: str | os.PathLike[str] | None = None,
    usual: dict[str, int] | None = None,
    **given: Any,
) -> Options:
    """`usual` holds configured schedule words, which unlike given ones yield to `steps`."""
    words = {word: value for word in SCHEDULE_WORDS if (value := given.pop(word, None)) is not None}
    if steps is not None and words:
        flag = next(iter(words)).replace("_", "-")
        raise OptionError(f"--steps cannot be combined with --{flag}. Use one or the other.")
    schedule = _from_words((usual or {}) | words) if steps is None else _from_range(steps)
    line = re.fullmatch(r"loop:(\d+)", str(step_on))
    if not line:
        _check_choice("step-on", step_on, (*STEP_SIGNALS, "loop:LINE"), STEP_SIGNALS)
    if budget is not None and not (isinstance(budget, int | float) and 0 < budget < 1e12):
        raise OptionError(f"--budget must be a positive number of megabytes, not {budget!r}.")
    if dir is not None and not (isinstance(dir, str | os.PathLike) and os.fspath(dir)):
        raise OptionError(f"--dir must be the path of a folder, not {dir!r}.")
    if given.get("name") is not None:
        given["name"] = str(given["name"]).encode(errors="replace").decode()
    options = Options(
        schedule,
        step_on="loop" if line else step_on,
        loop_line=int(line[1]) if line else None,
        budget_mb=budget,
        dir=None if dir is None else os.fspath(dir),
        **given,
    )
    _check_choice("backend", options.backend, BACKENDS, BACKENDS)
    _check_choice("device", options.device, DEVICES, DEVICES)
    if options.stop and schedule.repeat == 0:
        raise OptionError("--stop needs a last step, and --repeat 0 has none. Give a number.")
    return options


def _from_words(words: dict[str, int]) -> Schedule:
    for word, value in words.items():
        least = 1 if word == "active" else 0
        if not _is_whole(value) or value < least:
            flag = word.replace("_", "-")
            raise OptionError(f"--{flag} must be a whole number of {least} or more, not {value!r}.")
    return Schedule(**{word: int(value) for word, value in words.items()})


def _from_range(steps: Any) -> Schedule:
    if not (isinstance(steps, tuple | list) and len(steps) == 2 and all(map(_is_whole, steps))):
        raise OptionError(f"steps must be two whole numbers, such as (3, 10), not {steps!r}.")
    first, stop = map(int, steps)
    if not 0 <= first < stop:
        raise OptionError(
            f"--steps {first}:{stop} holds no step. A:B records steps A to B-1, so 0 <= A < B."
        )
    return Schedule.for_range(first, stop)


def _is_whole(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool)


def _check_choice(flag: str, value: str, shown: tuple[str, ...], allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise OptionError(f"--{flag} must be one of {', '.join(shown)}, not {value!r}.")
