"""XLA's profiles, as JAX and torch_xla record them on CPUs, GPUs and TPUs.

The parts that read are imported on first use, so that other formats need not wait for them.
"""

from __future__ import annotations

import re
from io import BufferedIOBase

from profmagic._readers import damage
from profmagic._readers.limits import Unreadable
from profmagic._readers.unpack import Progress, Source, Start
from profmagic._trace.model import Trace

# There are no magic bytes, but a file begins with a plane: its length, perhaps its id, its name.
_XPLANE = re.compile(
    rb"\n[\x80-\xff]{0,4}[\x01-\x7f](\x08[\x80-\xff]{0,9}[\x00-\x7f])?\x12[\x01-\x7f]"
    rb"(/host:|/device:|Task Environment|#Chip|Host |TFStreamz)"
)
_JSON = re.compile(rb'"highres-ticks"\s*:|"name"\s*:\s*"/(host:CPU|device:[GT]PU:\d+)"')
_SNIFFED_BYTES = 1 << 16


def claims(start: Start) -> bool:
    return bool(_XPLANE.match(start.data) or _JSON.search(start.text, 0, _SNIFFED_BYTES))


def is_json(source: Source) -> bool:
    return not _XPLANE.match(Start(source).data)


def read(source: Source, progress: Progress | None = None) -> Trace:
    from profmagic._readers.xla import trace_json, xplane
    from profmagic._readers.xla.build import build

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


def write_clean_copy(source: Source, target: BufferedIOBase, trace: Trace) -> None:
    from profmagic._readers.xla import xplane

    xplane.write_clean_copy(source, target, trace)
