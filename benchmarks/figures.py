"""Prints each figure beside its target, and remembers whether any was missed."""

import sys

_missed = []


def report(what, value, most, detail="", unit=""):
    verdict = "ok" if value <= most else "MISSED"
    print(f"{verdict:<7}{what}: {value:,.3f}{unit} (at most {most:,}{unit})  {detail}", flush=True)
    if value > most:
        _missed.append(what)


def finish():
    sys.exit(bool(_missed))
