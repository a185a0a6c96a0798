"""What every view opens with: the whole cell if there is a ledger, and else the recorded steps."""

from __future__ import annotations

from typing import NamedTuple

from profmagic._analysis.report import Report
from profmagic._trace import wording
from profmagic._trace.facts import Finding
from profmagic._views import headline, work
from profmagic._views.cell.words import CellWords

Facts = list[tuple[str, str]]
"""Labels and values."""


class Window(NamedTuple):
    """Opens the part about the recorded steps, below that about the whole cell."""

    title: str
    verdict: str


class FirstScreen:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.cell = CellWords(report, report.digest.cell) if report.digest.cell else None
        self.verdict = report.worded(self.cell.verdict()) if self.cell else headline.verdict(report)
        self.figures = [
            each._replace(detail=report.worded(each.detail), help=report.worded(each.help))
            for each in (self.cell.figures() if self.cell else headline.key_figures(report))
        ]
        self.top_lines_title = f"Your lines with the most time in the whole {report.subject}"

    @property
    def window(self) -> Window | None:
        report = self.report
        if not self.cell or not len(report.trace.slices):
            return None
        steps = wording.step_numbers(report.trace.steps.number.tolist())
        title = f"Recorded {steps}" if report.digest.is_stepped else "In the profiler's trace"
        return Window(title, headline.verdict(report))

    def finding_groups(self) -> list[tuple[str, list[Finding]]]:
        """With their headings. The viewer has its chart of the steps after the first group."""
        findings = self.report.findings
        if not self.cell:
            return [("", findings)]
        first = self.report.first_to_change
        others = [each for each in findings if each is not first]
        groups = [("Change this first", [first])] if first else []
        return groups + ([("Other findings" if first else "Findings", others)] if others else [])

    def line_and_saving(self, finding: Finding) -> list[str]:
        """To put above its evidence, which names the line too."""
        if not self.cell:
            return []
        where = finding.where if finding is self.report.first_to_change else None
        line = where and f"On {where.in_words}: {wording.clipped(where.source, 80)}"
        return [each for each in (line, self.cell.saving(finding)) if each]

    def facts(self, has_chart: bool = False) -> Facts:
        """Where the view has no chart of the steps, one of these draws it in characters."""
        report, cell = self.report, self.cell
        found = [
            (figure.label, f"{figure.value} ({figure.detail})" if figure.detail else figure.value)
            for figure in self.figures
        ]
        if cell:
            spent = (
                f"{part.label} {wording.duration(us)}" + (share and f" ({share})")
                for part, us, share in cell.spent
            )
            found.insert(1, ("Over time", "" if has_chart else cell.steps_over_time()))
            found[:0] = (("" if at else "Time went to", each) for at, each in enumerate(spent))
        else:
            found += self._splits()
        found += [("Status", headline.status_note(report) or ""), ("Change", report.change or "")]
        return [*(each for each in found if each[1]), ("Path", str(report.path))]

    def window_facts(self) -> Facts:
        memory = headline.memory_figure(self.report)
        peak = ("Tensors' peak", f"{memory.value} ({memory.detail})" if memory.detail else "")
        return [each for each in (peak, *self._splits()) if each[1]]

    def what_if(self) -> tuple[str, Facts]:
        """A heading, and the predictions."""
        found = work.what_if(self.report)
        if found is None:
            return "", []
        return found.refusal or found.title, [(each.label, each.value) for each in found.rows]

    def notes_on_the_sums(self) -> list[str]:
        count = len(self.report.trace.steps)
        covers = f"the {count:,} recorded steps" if self.report.trace.run else "the whole file"
        sums = f"Times, calls and allocations below are sums over {covers}."
        if outside := work.outside_the_steps(self.report):
            return [sums, outside]
        return [sums] if count > 1 else []

    def _splits(self) -> Facts:
        report = self.report
        shares = (f"{part.label} {share:.0%}" for part, share in headline.shares(report))
        held = (
            f"{part.label} {wording.size(level[0])}"
            for curve in report.digest.curves[:1]
            for part, level in headline.memory_parts(report, curve, curve.rows[[curve.peak]])
        )
        kinds = (f"{kind} {share:.0%}" for kind, share in work.kind_shares(report))
        return [
            ("At the peak", ", ".join(held)),
            ("Time goes to", ", ".join(shares)),
            (work.kinds_title(report), ", ".join(kinds)),
            ("Utilisation", work.utilisation(report) or ""),
        ]
