"""How far the recording has got."""

from __future__ import annotations

from profmagic._capture.steps.schedule import Phase
from profmagic._capture.window.controller import Controller, State


def is_in_a_window(controller: Controller) -> bool:
    """While the profiler runs: whether the step under way will be shown."""
    finder, schedule = controller.finder, controller.schedule
    stepping = [
        each for each in finder.contenders() if each.under_way or each.signal == "loop"
    ] or list(filter(None, [finder.leader()]))
    return not stepping or any(schedule.phase(each.under_way) is Phase.ACTIVE for each in stepping)


def status(controller: Controller) -> str:
    schedule, is_live = controller.schedule, controller.recorder.live
    leader, over = controller.finder.leader(), "recorded; the cell is still running"
    if leader is None:
        return "recording" if is_live else "not recording"
    if leader.finished or leader.is_idle or controller.state is State.STOOD_DOWN:
        return "recording" if is_live else over
    phase = schedule.phase(leader.count)
    if phase is Phase.ACTIVE and is_live:
        return f"recording step {schedule.place_in_window(leader.count) + 1} of {schedule.active}"
    return f"waiting (step {leader.count})" if phase in (Phase.WAIT, Phase.WARMUP) else over
