"""One candidate's steps, in a bounded number of rows."""

from __future__ import annotations

from profmagic._capture.ledger.readings import Reading
from profmagic._capture.steps.candidates import Step
from profmagic._trace.ledger import MOST_STEP_ROWS, StepRow

_NEVER_MERGED = 64  # The first steps differ most.


class StepRows:
    def __init__(self, first: Reading) -> None:
        self.first = self.last = first  # Where the first step began, and the last one ended.
        self.steps_with_samples = 0
        self._has_a_loader = False
        self._lag_ns = 0  # How far the device was behind the host when the last step ended.
        self._rows: list[StepRow] = []
        self._open: list[StepRow] = []  # They will share a row.
        self._steps_in_a_row, self._most_rows = 1, MOST_STEP_ROWS

    def add(
        self, step: Step, begin: Reading, end: Reading, device_ns: int | None, is_disturbed: bool
    ) -> None:
        duration_ns = end.step_ns - begin.step_ns
        before = self._open or self._rows
        if step.by_break and before and duration_ns * 2 < before[-1].duration_ns / before[-1].count:
            return  # An iteration that does little more than reach its `break` is no step.
        if step.candidate.signal in ("optimizer", "manual"):
            loaded = end.trained_on - begin.trained_on
        else:
            loaded = end.fetched - begin.fetched
            if step.candidate.signal == "forward" and not step.number:
                loaded = loaded or begin.last_batch  # It begins with the call, after its fetch.
        self._has_a_loader |= loaded > 0
        samples = loaded if self._has_a_loader else _rows_of_the_input(step, begin, end)
        if device_ns is not None:
            device_ns = self._without_pauses(begin, end, device_ns)
            is_disturbed |= end.waits != begin.waits
        self.last = end
        self.steps_with_samples += step.steps if samples else 0
        row = StepRow(
            step.number,
            step.steps,
            begin.time_ns,
            end.time_ns,
            duration_ns,
            end.data_ns - begin.data_ns,
            duration_ns // step.steps,
            device_ns,
            samples,
            is_disturbed,
            *end.memory,
            is_memory_new=end.memory is not begin.memory,
        )
        self._place(row)
        if len(self._rows) >= self._most_rows:
            self._merge()

    def all(self) -> list[StepRow]:
        return [*self._rows, StepRow.of(self._open)] if self._open else self._rows

    def _without_pauses(self, begin: Reading, end: Reading, device_ns: int) -> int:
        """The device's clock ran on while the step stood still. That cost nothing for as long as
        the device had work left."""
        host_ns = end.time_ns - begin.time_ns
        ours_ns = host_ns - (end.program_ns - begin.program_ns)
        hidden_ns = min(ours_ns, self._lag_ns) if end.waits == begin.waits else 0
        self._lag_ns = max(self._lag_ns + device_ns - host_ns, 0)
        return max(device_ns - (end.aside_ns - begin.aside_ns) - (ours_ns - hidden_ns), 0)

    def _place(self, row: StepRow) -> None:
        if self._open and self._open[0].is_disturbed != row.is_disturbed:
            self._close_row()
        self._open.append(row)
        if row.number + row.count - self._open[0].number >= self._steps_in_a_row:
            self._close_row()

    def _close_row(self) -> None:
        rows, self._open = self._open, []
        self._rows.append(StepRow.of(rows) if len(rows) > 1 else rows[0])

    def _merge(self) -> None:
        later, self._rows[_NEVER_MERGED:] = self._rows[_NEVER_MERGED:], ()
        self._steps_in_a_row = -(-2 * sum(row.count for row in later) // len(later))
        for row in later:
            self._place(row)
        # Recorded steps never share a row with others, so `--repeat` can keep rows apart.
        self._most_rows = max(MOST_STEP_ROWS, len(self._rows) * 5 // 4)


def _rows_of_the_input(step: Step, begin: Reading, end: Reading) -> int | None:
    """Only a single call of a model surely takes the batch: several may be parts of a sequence,
    or views of the same samples. Beside one with gradients, those without are an evaluation."""
    for before, after in zip(reversed(begin.inputs), reversed(end.inputs), strict=True):
        if calls := after.calls - before.calls:
            is_sure = calls == step.steps and step.candidate.signal != "forward"
            return (after.rows - before.rows or None) if is_sure else None
    return None
