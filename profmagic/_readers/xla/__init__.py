"""XLA's profiles, as JAX and torch_xla record them on CPUs, GPUs and TPUs."""

from __future__ import annotations

from profmagic._readers import damage
from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Progress, Source, Start
from profmagic._readers.xla import trace_json, xplane
from profmagic._readers.xla.build import build
from profmagic._readers.xla.xplane import write_clean_copy
from profmagic._trace.model import Trace

__all__ = ["claims", "is_json", "read", "write_clean_copy"]


def claims(start: Start) -> bool:
    return xplane.claims(start.data) or trace_json.claims(start.text)


def is_json(source: Source) -> bool:
    return not xplane.claims(Start(source).data)


def read(source: Source, progress: Progress | None = None) -> Trace:
    form = trace_json if is_json(source) else xplane
    space = form.read(source, progress)
    trace = build(space)
    if (space.truncated or space.lost_events) and not len(trace.slices):
        raise Unreadable(
            "is an XLA profile that is damaged, or cut off before its first event. "
            "Copy it again, or record again."
        )
    return damage.noted(
        trace,
        repaired=space.repaired,
        truncated=space.truncated,
        lost_events=space.lost_events,
    )
