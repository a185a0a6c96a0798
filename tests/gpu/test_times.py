"""Step times, kernels and the places that they are booked to."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import ids

ALARMS = {"kernels-missing", "device-times-damaged", "no-device-activity", "check-failed"}

RESNET = """
class Block(nn.Module):
    def __init__(self, given, made, stride):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(given, made, 3, stride, 1, bias=False), nn.BatchNorm2d(made), nn.ReLU(),
            nn.Conv2d(made, made, 3, 1, 1, bias=False), nn.BatchNorm2d(made))
        self.skip = nn.Identity() if stride == 1 else nn.Conv2d(given, made, 1, stride, bias=False)
    def forward(self, x):
        return (self.body(x) + self.skip(x)).relu()

def resnet_step():
    opt.zero_grad()
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    opt.step()
    return loss.detach()

def set_up():
    global model, opt, images, labels
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    width, rows, side = (64, 96, 224) if ON_GPU else (8, 8, 96)
    sizes = [width * each for each in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    model = nn.Sequential(
        nn.Conv2d(3, width, 7, 2, 3), nn.MaxPool2d(3, 2, 1),
        *(Block(a, b, b // a) for a, b in zip(sizes, sizes[1:])),
        nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(sizes[-1], 16)).to(DEVICE)
    opt = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    images = torch.randn(rows, 3, side, side, device=DEVICE)
    labels = torch.arange(rows, device=DEVICE) % 16
"""
TORCHS_OWN = """
with torch.profiler.profile() as theirs:
    for n in range(5):
        resnet_step()
    sync()
theirs.export_chrome_trace("theirs.json")
events = json.load(open("theirs.json"))["traceEvents"]
"""


def alarms(summary):
    return sorted(ALARMS & set(ids(summary)))


def test_resnet_training_as_the_first_cell_of_a_cold_process(start, check, device):
    ours, alone = start(), start()
    ours.run(RESNET)
    loop = "for n in range(40):\n    loss = resnet_step()\n    ends.append(time.perf_counter())"
    summary = ours.profile(f"set_up()\nends = []\n{loop}")
    alone.run(f"{RESNET}\nset_up()\nfor n in range(10): resnet_step()")
    step_us = alone.value("wall_us('for n in range(30): loss = resnet_step()') / 30")
    recorded_us = step_us
    if device == "cpu":  # Other tests share its cores, so only this run's own clock can tell.
        clock_us = np.diff(ours.value("ends"), prepend=np.nan) * 1e6
        # The profiler pauses in one of the recorded steps, and again soon after them.
        step_us, recorded_us = clock_us[10:].mean(), np.sort(clock_us[2:7])[:-1].mean()
    check.near("Last loss", ours.value("loss.item()"), alone.value("loss.item()"), 0.01)
    check.same("Steps", summary["cell"]["steps"], 40)
    check.time("Mean step", summary["cell"]["mean_step_us"], step_us, 0.05)
    check.time("Recorded step", summary["step_time_us"], recorded_us)
    check.same("Alarms", alarms(summary), [])

    alone.run(TORCHS_OWN)
    category, kind = ("kernel", "kernel") if device == "cuda" else ("cpu_op", "operator")
    theirs = alone.value(f"[(e['name'], e['dur']) for e in events if e.get('cat') == {category!r}]")
    found = ours.value(f"p.events().name[p.events().kind == {kind!r}].tolist()")
    names = [name for name, _ in theirs]
    check.same(f"Count of {kind}s", len(found), len(names))
    differing = [name for name in {*found, *names} if found.count(name) != names.count(name)]
    check.same("Names whose counts differ", differing, [])
    if device == "cuda":
        check.time("Longest recorded step", ours.value("p.steps().duration_us.max()"), step_us, 0.2)
        check.time("Kernel time", summary["kernel_time_us"], sum(us for _, us in theirs), 0.05)
        check.same("Kernels with an operator", summary["kernels_with_operator"], len(names))


def test_a_loader_with_slow_workers_cold_and_warm(start, check):
    kernel = start()
    kernel.run("calibrate(); fresh(); model.to(DEVICE)")
    loop = """
for x in DataLoader(Slow(4 * COUNT, 20), 4, num_workers=2, pin_memory=ON_GPU):
    model(x.to(DEVICE, non_blocking=True)).sum().backward(); busy(10)
    opt.step()
"""
    found = {each: kernel.profile(loop.replace("COUNT", "50")) for each in ("Cold", "Warm")}
    # The difference leaves out the start of the workers.
    short_us, long_us = (
        kernel.value(f"wall_us({loop.replace('COUNT', count)!r})") for count in ("10", "60")
    )
    for name, summary in found.items():
        check.time(f"{name}: mean step", summary["cell"]["mean_step_us"], (long_us - short_us) / 50)
        check.same(f"{name}: input-bound", "input-bound" in ids(summary), True)


@pytest.mark.gpu
def test_loading_that_the_device_hides_is_no_wait(start, check):
    kernel = start()
    kernel.run("calibrate(); fresh(); model.to(DEVICE); x = torch.ones(4, 7, device=DEVICE)")
    loop = """
for _ in DataLoader(Slow(4 * 20, 5), 4):
    model(x).sum().backward(); busy(40)
    opt.step()
"""
    kernel.run(loop)
    cell_us = kernel.value(f"wall_us({loop!r})")
    for options in ("", "--steps 10:15"):
        summary, name = kernel.profile(loop, options), options or "Default"
        parts = kernel.value("p.account().set_index('part').total_us.to_dict()")
        own_us = summary["cell"]["wall_us"] - parts["recording"]
        check.same(f"{name}: input-bound", "input-bound" in ids(summary), False)
        check.same(f"{name}: recorded wait for data", kernel.value("p.steps().data_us.sum()"), 0)
        check.time(f"{name}: longest step", kernel.value("p.steps().duration_us.max()"), 40_000)
        check.time(f"{name}: mean step", summary["cell"]["mean_step_us"], 40_000, 0.05)
        check.time(f"{name}: the steps in all", parts["steps"], cell_us)
        check.time(f"{name}: the cell without profiling", own_us, cell_us)


def test_twenty_sleeps_with_a_pause_forced_by_the_budget(start, check, device):
    kernel = start()
    kernel.run("calibrate(); x = torch.ones(1, device=DEVICE); x += 1")
    # Memory that grows while Python is at work looks like a profiler's, until a pause tells.
    cell = """
held = []
for n in range(20):
    busy(20); x += 1
    until = time.perf_counter() + 0.005
    while time.perf_counter() < until and n < 12:
        held.append(bytes(range(256)) * 20)
"""
    truth_us = kernel.value(f"wall_us({cell!r})")
    kernel.run("del held")
    summary = kernel.profile(cell, "--step-on cell --budget 20")
    files = json.loads((Path(summary["path"]) / "run.json").read_text())["files"]
    check.same("It paused", len(files) > 1, True)
    check.same("It went on to the end", "budget-reached" in ids(summary), False)
    check.time("Duration", summary["steps"][0]["duration_us"], truth_us)
    check.same("Alarms", alarms(summary), [])
    if device == "cuda":
        kernel.run("""
            began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            began.record(); [busy(20) for n in range(20)]; ended.record(); sync()
        """)
        events_us = kernel.value("began.elapsed_time(ended) * 1000")
        check.time("Device busy", summary["device_busy_us"], events_us, 0.03)
        check.same("Kernels", summary["kernel_count"], 40)


SLEEPERS = """
class Sleep(torch.autograd.Function):
    @staticmethod
    def forward(context, x, forward_ms, backward_ms):
        context.ms = backward_ms
        busy(forward_ms)
        return x + 1
    @staticmethod
    def backward(context, gradient):
        busy(context.ms)
        return gradient, None, None

class Sleeper(nn.Module):
    def __init__(self, *ms):
        super().__init__()
        self.ms = ms
    def forward(self, x):
        return Sleep.apply(x, *self.ms)

calibrate()
model = nn.Sequential(nn.Linear(7, 7), Sleeper(10, 30), Sleeper(20, 15)).to(DEVICE)
opt, x = torch.optim.SGD(model.parameters(), lr=0.01), torch.ones(4, 7, device=DEVICE)
"""


def test_known_sleeps_on_lines_and_modules(start, check, device):
    kernel = start()
    kernel.run(SLEEPERS)
    summary = kernel.profile("""
        for n in range(10):
            loss = model(x).sum()
            busy(25)
            loss.backward()
            opt.step()
    """)
    on = "device_" if device == "cuda" else ""
    lines = kernel.value(f"p.lines().set_index('line').{on or 'total_'}us.to_dict()")
    for line, ms in {"2": 30, "3": 25, "4": 45}.items():
        check.time(f"Line {line}", lines.get(line), 5000 * ms, 0.03)
    for phase, lengths in {"forward": (10, 20), "backward": (30, 15)}.items():
        modules = kernel.value(f"p.modules().set_index('module').{phase}_{on}us.to_dict()")
        for name, ms in zip(("model.1", "model.2"), lengths, strict=True):
            check.time(f"{name}, {phase}", modules.get(name), 5000 * ms, 0.03)
    check.time("Recorded step", summary["step_time_us"], 100_000, 0.03)
    check.time("Mean step", summary["cell"]["mean_step_us"], 100_000, 0.03)


@pytest.mark.gpu
def test_a_loop_of_kernels_that_no_operator_launches(start, check):
    kernel = start()
    kernel.run("calibrate()")
    summary = kernel.profile("for n in range(20):\n    torch.cuda._sleep(int(10 * cycles_per_ms))")
    check.same("Steps", summary["cell"]["steps"], 20)
    check.same("Kernels", summary["kernel_count"], 5)
    check.time("Mean step", summary["cell"]["mean_step_us"], 10_000, 0.05)


LAUNCHES = """
def launches():
    for n in range(100):
        x.add_(1)

def quickest_us():
    return min(wall_us("for n in range(20): launches()") for _ in range(25)) / 20

x = torch.ones(8, device=DEVICE)
"""


def test_a_launch_bound_loop_before_and_after_a_recording(start, check):
    ours, theirs = start(), start()
    ours.run(LAUNCHES)
    before_us = ours.value("quickest_us()")
    summary = ours.profile("for n in range(500): launches()")
    after = ours.value("quickest_us()") / before_us
    theirs.run(LAUNCHES)
    their_us = theirs.value("quickest_us()")
    theirs.run("with torch.profiler.profile(): launches()")
    check.note("100 launches before a recording (µs)", before_us)
    check.note("The cell's mean step, over that", summary["cell"]["mean_step_us"] / before_us)
    their_after = theirs.value("quickest_us()") / their_us
    check.no_slower("After a recording over before, against torch.profiler", after, their_after)


def test_step_counts_with_a_gradient_scaler_and_each_kind_of_optimizer(start, check):
    kernel = start()
    for kind in ("foreach=False", "foreach=True", "fused=True"):
        kernel.run(f"""
            fresh(); model.to(DEVICE)
            opt = torch.optim.Adam(model.parameters(), {kind})
            scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**20)
            def scaled(count):
                for n in range(count):
                    opt.zero_grad()
                    with torch.autocast(DEVICE, torch.float16):
                        loss = model(batch(n).to(DEVICE)).mean()
                    scaler.scale(loss).backward()
                    scaler.step(opt)
                    scaler.update()
        """)
        summary = kernel.profile("scaled(20)")
        check.same(f"{kind}: some were skipped", kernel.value("scaler.get_scale() < 2**20"), True)
        check.same(f"{kind}: steps", summary["cell"]["steps"], 20)
        check.same(f"{kind}: recorded", kernel.value("iterations(p)"), [2, 3, 4, 5, 6])
        check.same(f"{kind}: alarms", alarms(summary), [])


def test_ten_recordings_with_long_rests_between_them(start, check, device):
    kernel = start()
    kernel.run("x = torch.ones(8, device=DEVICE)")
    counts = []
    for rest_s in [0, *[15 * (device == "cuda")] * 9]:
        kernel.run(f"time.sleep({rest_s})")
        summary = kernel.profile("for n in range(50): x.neg_()", "--step-on cell")
        counts.append(summary["kernel_count" if device == "cuda" else "operator_count"])
        check.same("Alarms", alarms(summary), [])
    check.same("Counts", counts, [50] * 10)
