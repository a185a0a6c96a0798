"""One small rule per finding. A rule takes the Digest and returns a Finding or None."""

from __future__ import annotations

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import memory, recording, shapes, waiting
from profmagic._trace.facts import Finding

_RULES = (
    recording.no_operators,
    recording.no_device_activity,
    recording.no_shapes,
    recording.compile_in_window,
    recording.lines_incomplete,
    waiting.input_bound,
    waiting.host_sync,
    waiting.launch_bound,
    waiting.pageable_copy,
    waiting.exposed_communication,
    shapes.fp32_matmul,
    shapes.unaligned_shapes,
    shapes.varying_shapes,
    memory.memory_growth,
    memory.out_of_memory,
)
_URGENCY = ("error", "warning", "info")


def findings(seen: Digest) -> list[Finding]:
    # A reader knows its format, so its finding stands in place of a rule's with the same id.
    noted = {note.id for note in seen.trace.notes}
    ruled = filter(None, (rule(seen) for rule in _RULES))
    return sorted([*seen.trace.notes, *(each for each in ruled if each.id not in noted)], key=_rank)


def _rank(finding: Finding) -> tuple[int, bool, float]:
    """By severity; then doubts about the recording, and the rest by what could be saved."""
    return (
        _URGENCY.index(finding.severity),
        finding.saving_us is not None,
        -(finding.saving_us or 0),
    )
