"""One small rule per finding. A rule takes the Digest and returns a Finding or None."""

from __future__ import annotations

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import recording
from profmagic._trace.facts import Finding

_RULES = (
    recording.no_operators,
    recording.no_device_activity,
    recording.no_shapes,
    recording.compile_in_window,
)
_URGENCY = ("error", "warning", "info")


def findings(seen: Digest) -> list[Finding]:
    """The most urgent first."""
    # A reader knows its format, so its finding stands in place of a rule's with the same id.
    noted = {note.id for note in seen.trace.notes}
    ruled = filter(None, (rule(seen) for rule in _RULES))
    found = [*seen.trace.notes, *(each for each in ruled if each.id not in noted)]
    return sorted(found, key=lambda finding: _URGENCY.index(finding.severity))
