"""What two recordings were made under, besides their code."""

from __future__ import annotations

from profmagic._analysis.digest import Digest

BUSY_SHARE = 0.1
"""A process that waited for a core this much of the time shared its machine."""

_COSTLY_OPTIONS = ("shapes", "memory", "stack")
_OF_THE_MACHINE = ("Devices", "Profilers", "Versions", "Options")


def core_wait_share(seen: Digest) -> float:
    return min((seen.trace.run and seen.trace.run.core_wait_share) or 0, 0.99)


def are_alike(a: Digest, b: Digest) -> bool:
    """Whether the same operator should take the same time in both."""
    return bool(a.trace.run and b.trace.run) and not differing(a, b).keys() & _OF_THE_MACHINE


def differing(a: Digest, b: Digest) -> dict[str, tuple[str, str]]:
    first, second = _conditions(a), _conditions(b)
    return {
        key: (first[key], second[key]) for key in first if first[key] != second.get(key, first[key])
    }


def _conditions(seen: Digest) -> dict[str, str]:
    trace, run = seen.trace, seen.trace.run
    devices = ", ".join(each.model or each.name for each in trace.accelerators)
    found = {"Devices": devices or "CPU", "Profilers": trace.source}
    if run is None:
        has_stacks = any(lane.role == "python" for lane in trace.lanes)
        switches = [bool(trace.inputs), bool(len(trace.memory)), has_stacks]
    else:
        switches = [bool(run.options.get(name)) for name in _COSTLY_OPTIONS]
        found["Versions"] = ", ".join(
            f"{name} {number}"
            for name, number in run.versions.items()
            if name not in ("profmagic", "ipython")
        )
        found["Kinds of step"] = run.step_signal
        found["Schedules"] = " ".join(
            f"--{word.replace('_', '-')} {run.options.get(word)}"
            for word in ("skip_first", "wait", "warmup", "active", "repeat")
        ) + (" --stop" if run.options.get("stop") else "")
    named = zip(_COSTLY_OPTIONS, switches, strict=True)
    found["Options"] = " ".join(f"--{name}" if is_on else f"--no-{name}" for name, is_on in named)
    return found | {"Spans": "steps" if seen.is_stepped else "a whole recording"}
