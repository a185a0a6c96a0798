"""All that is said about one recording. Every view draws from this."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec import structs

from profmagic._analysis import findings
from profmagic._analysis.digest import Digest
from profmagic._trace.facts import Finding
from profmagic._trace.model import Trace


@dataclass(frozen=True)
class Report:
    digest: Digest
    path: Path
    other_traces: list[str] = field(default_factory=list)  # In the folder that was opened.
    ranks: list[int] = field(default_factory=list)  # Of the job that it is part of.
    opened: Path | None = None  # The folder or file that was asked for.
    change: str | None = None  # Since the last run of the same name.
    redact: Callable[[str], str] = str  # Takes what must not be shared out of the evidence.

    @property
    def trace(self) -> Trace:
        return self.digest.trace

    @property
    def status(self) -> str:
        trace = self.trace
        return "partial" if trace.damaged else trace.run.status if trace.run else "complete"

    @cached_property
    def findings(self) -> list[Finding]:
        found = findings.findings(self.digest)
        return [structs.replace(each, evidence=self.redact(each.evidence)) for each in found]
