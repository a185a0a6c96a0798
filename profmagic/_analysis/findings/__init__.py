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
    found = [*seen.trace.notes, *filter(None, (rule(seen) for rule in _RULES))]
    return sorted(found, key=lambda finding: _URGENCY.index(finding.severity))
