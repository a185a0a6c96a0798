"""The rule about autograd's anomaly detection, which shows by its checks for NaN."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import savings
from profmagic._analysis.findings.evidence import Scale, in_steps, main_name, place_of
from profmagic._analysis.findings.mistakes import code, operators
from profmagic._analysis.tables import Groups
from profmagic._trace.meanings import WorkKind
from profmagic._trace.model import Flag
from profmagic._trace.notes import Note

_SWITCHED_ON = r"detect_anomaly\s*(\((?!\s*(mode\s*=\s*)?False)|=\s*True)"
_LEAST_CHECKED_SHARE = 0.25  # Of the backward nodes. Those that add up gradients have no check.


def anomaly_detection(seen: Digest) -> Note | None:
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    is_backward = slices.flagged(Flag.BACKWARD)
    checks = in_steps(seen, np.flatnonzero(trace.doing(WorkKind.NAN_CHECK) & is_backward))
    if not len(checks):
        return None
    nodes = operators.called_by_the_program(seen)
    nodes = nodes[is_backward[nodes]]
    checked = np.intersect1d(nodes, slices.parent[checks])
    if len(checked) < len(nodes) * _LEAST_CHECKED_SHARE or not len(checked):
        return None
    # Of what lies in a node, the first is its real work.
    inside = np.flatnonzero(np.isin(slices.parent, checked))
    work = inside[Groups.by(slices.parent[inside]).first]
    work_ns = int(slices.duration_ns[work].sum())
    checking_ns = slices.duration_ns[checked].sum() - work_ns
    switch = code.line_with(seen, _SWITCHED_ON)
    return Note(
        "anomaly-detection",
        saving=savings.less_for_the_host(
            seen, (checking_ns + _noting_stacks_ns(seen, work_ns)) / 1000
        ),
        place=switch or place_of(trace, checks),
        slice_name=main_name(trace, checks),
        is_the_switch=switch is not None,
        checks=scale.count(len(checks)),
        nodes=scale.count(len(nodes)),
    )


def _noting_stacks_ns(seen: Digest, backward_ns: int) -> float:
    """Each node's stack is noted inside the operator that makes it, as part of its self time.

    On a CPU that time also holds the arithmetic, at least a quarter of the backward pass's.
    """
    makers = in_steps(seen, np.flatnonzero(seen.trace.slices.flagged(Flag.BUILDS_GRAPH)))
    arithmetic_ns = 0 if seen.trace.accelerators else backward_ns / 4
    return max(float(seen.costs.self_ns[makers].sum()) - arithmetic_ns, 0)
