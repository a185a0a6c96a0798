"""The rule about gradients that are prepared or computed for nothing."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.digest import Digest
from profmagic._analysis.findings import savings
from profmagic._analysis.findings.evidence import Scale, main_name
from profmagic._analysis.findings.mistakes import code, evaluation, operators, unfrozen
from profmagic._trace.holdings import free_rows
from profmagic._trace.intervals import Intervals
from profmagic._trace.model import NONE, Flag, Ints
from profmagic._trace.notes import Note

# A graph costs 2 to 4 µs a node. On a CPU, the fresh memory that it needs costs up to 1 ms a MB.
_NODE_NS = 5000
_BYTE_NS = 1
# Below both of these a step's graph is not worth a word.
_LEAST_NODES = 50
_LEAST_HELD_BYTES = 256 * 1024
_LEAST_UNUSED_SHARE = 0.1  # Of the operators' time.
_LEAST_LINKED_SHARE = 0.25  # Of the backward nodes. Those that add up gradients have no link.


def needless_gradients(seen: Digest) -> Note | None:
    return unfrozen.never_applied(seen) or evaluation.with_gradients(seen) or _never_computed(seen)


def _never_computed(seen: Digest) -> Note | None:
    """Operators build a graph, and no backward pass follows."""
    trace, slices, scale = seen.trace, seen.trace.slices, Scale(seen)
    builds = slices.flagged(Flag.BUILDS_GRAPH) & ~slices.flagged(operators.NOT_FORWARD)
    if not builds.any():
        return None
    called, is_linked = operators.called_by_the_program(seen), slices.forward != NONE
    backward = called[slices.flagged(Flag.BACKWARD)[called]]
    linked = operators.around(seen, np.flatnonzero(is_linked))[backward].sum()
    if linked < _LEAST_LINKED_SHARE * len(backward):
        return None
    is_unused = operators.around(seen, np.flatnonzero(builds))
    is_unused &= ~operators.around(seen, slices.forward[is_linked])
    unused = called[is_unused[called]]
    step = seen.step_of_slice[unused]
    spent_ns, all_ns = (operators.cost_ns(seen, each).sum() for each in (unused, called))
    # What only the last step leaves may yet get its backward pass.
    if len(np.unique(step)) < max(scale.steps - 1, 1 + (scale.steps > 1)):
        return None
    if not spent_ns > _LEAST_UNUSED_SHARE * all_ns:
        return None
    held_bytes, is_let_go = _memory_of(seen, unused)
    # A graph that is kept may get one backward pass for many steps.
    if not is_let_go and (
        not seen.cell or code.mentions(seen, code.DIFFERENTIATES) or len(backward)
    ):
        return None
    nodes = int(np.count_nonzero(builds & np.append(is_unused, False)[seen.outermost_operator]))
    if scale.count(nodes) < _LEAST_NODES and (held_bytes or 0) < _LEAST_HELD_BYTES:
        return None
    saving_ns = min(nodes * _NODE_NS, slices.duration_ns[unused].sum())
    if not trace.accelerators:
        saving_ns = min(saving_ns + (held_bytes or 0) * scale.steps * _BYTE_NS, spent_ns)
    saving = savings.less_for_the_host(seen, saving_ns / 1000)
    return Note(
        "needless-gradients",
        "some" if len(backward) else "all",
        saving=saving,
        saving_us=saving.part_us,
        place=code.place_of_call(seen, unused),
        slice_name=main_name(trace, unused),
        nodes=scale.count(nodes),
        held=held_bytes,
        calls_eval=code.mentions(seen, r"\.eval\(\)"),
        turns_some_off=code.mentions(seen, code.TURNS_GRADIENTS_OFF),
    )


def _memory_of(seen: Digest, rows: Ints) -> tuple[int | None, bool]:
    """The most that these operators' outputs held at once within a step, and whether the first
    step's were freed in the recording."""
    trace, memory = seen.trace, seen.trace.memory
    if not seen.curves or not (curve := seen.curves[0]).has_addresses(trace):
        return None, False
    time_ns, freed = memory.time_ns[curve.rows], free_rows(memory, curve.rows)
    is_theirs = Intervals.of(trace.slices, rows).within(time_ns, time_ns + 1) > 0
    made = np.flatnonzero(is_theirs & (freed != NONE))
    if not len(made):
        return None, False
    sizes, step = memory.change_bytes[curve.rows[made]], seen.as_steps.steps.at(time_ns[made])
    first = step == step[0]
    change = np.zeros(len(time_ns) + 1, np.int64)
    change[made[first]] += sizes[first]
    np.subtract.at(change, freed[made[first]], sizes[first])
    held = np.cumsum(change[:-1])
    return int(held.max()), bool(held[-1] < held.max() / 4)
