"""The words for common mistakes that operators reveal."""

from __future__ import annotations

from profmagic._analysis.findings.catalogue.template import Entries

ENTRIES: Entries = {}
