"""Makes a large trace by repeating a real one in time."""

import gzip
import json
from pathlib import Path

_NUMBERED = ("correlation", "External id", "Python id", "Python parent id", "Ev Idx")


def tile(source: Path, target: Path, is_enough) -> int:
    """`is_enough(bytes, slices)` ends it. Returns the number of events."""
    trace = json.loads(gzip.decompress(source.read_bytes()))
    events = trace.pop("traceEvents")
    once = [each for each in events if each["ph"] == "M"]
    events = [each for each in events if each["ph"] != "M"]
    times = [each["ts"] + each.get("dur", 0) for each in events] + [each["ts"] for each in events]
    period_us = int(max(times) - min(times)) + 100
    slices = sum(each["ph"] == "X" for each in events)
    copies = 0
    with target.open("w") as file:
        file.write(json.dumps(trace)[:-1] + ', "traceEvents": ' + json.dumps(once)[:-1])
        while not is_enough(file.tell(), copies * slices):
            moved = (_moved(each, copies, period_us) for each in events)
            file.writelines(f",\n{json.dumps(each)}" for each in moved)
            copies += 1
        file.write("]}")
    return len(once) + copies * len(events)


def _moved(event, copy, period_us):
    event = event | {"ts": round(event["ts"] + copy * period_us, 3)}
    if event["name"].startswith("ProfilerStep#"):
        event["name"] = f"ProfilerStep#{copy}"
    if "id" in event:
        event["id"] += copy * 10**7
    if args := event.get("args"):
        event["args"] = args | {key: args[key] + copy * 10**7 for key in _NUMBERED if args.get(key)}
    return event
