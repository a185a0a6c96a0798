"""Failures stay the program's own, and its threads and children come to no harm."""

import re
from itertools import dropwhile

import pytest
from support import ids


def failure(reply, cell):
    """Its type, its message up to the first figure, and the traceback's lines from the cell's on.

    Those before are IPython's, and come with any cell magic.
    """
    message = re.findall(rf"^{reply.error}: (\D*)", reply.traceback, re.MULTILINE)[-1:]
    lines = re.findall(r"^-+> *\d+ +(.*)", reply.traceback, re.MULTILINE)
    return reply.error, message, list(dropwhile(lambda line: line not in cell, lines))


def compare_failures(check, ours, alone, cell):
    theirs, found = alone.attempt(cell), ours.attempt(f"%%profile -o p --quiet\n{cell}")
    summary = ours.value("p.summary()")
    check.same("It fails without us", theirs.status, "error")
    check.same("The error", failure(found, cell), failure(theirs, cell))
    check.same("Status", summary["status"], "error")
    check.same("We take the blame", "recording-failed" in ids(summary), False)
    return summary


@pytest.mark.parametrize("step", [4, 12], ids=["in_the_window", "after_it"])
def test_a_label_out_of_range(start, check, step):
    # A GPU reports it at the next call, which is ours unless we keep quiet.
    cell = f"""
fresh(); model.to(DEVICE); x = torch.ones(4, 7, device=DEVICE)
labels = [torch.full([4], 5 * (n == {step}), device=DEVICE) for n in range(20)]
for label in labels:
    model(x).sum().backward()
    opt.step()
    nn.functional.cross_entropy(x[:, :2], label)
    time.sleep(0.05)
""".lstrip()
    summary = compare_failures(check, start(), start(), cell)
    check.same("Steps before it are kept", summary["operator_count"] > 0, True)


def test_a_real_out_of_memory(start, check):
    kernel = start()
    kernel.run("size = torch.cuda.mem_get_info()[0] // 5 if ON_GPU else 2**55")
    cell = """
held = []
for n in range(9):
    held.append(torch.empty(size, dtype=torch.uint8, device=DEVICE))
""".lstrip()
    summary = compare_failures(check, kernel, kernel, cell)
    check.same("It is named", "out-of-memory" in ids(summary), True)


def test_forked_workers_that_collect_garbage(start, check):
    kernel = start()
    kernel.run("""
        class Collecting(Slow):
            def __getitem__(self, index):
                gc.collect()
                return torch.ones(7)
        fresh(); model.to(DEVICE); gc.disable()
    """)
    loop = """
batches = 0
for epoch in range(3):
    for x in DataLoader(Collecting(12, 0), num_workers=1, multiprocessing_context="fork"):
        model(x.to(DEVICE)).sum().backward()
        opt.step()
        batches += 1
"""
    for name, cell in {"During a recording": f"%%profile --quiet{loop}", "After it": loop}.items():
        reply = kernel.attempt(cell)
        check.same(f"{name}: the error", reply.error, None)
        check.same(f"{name}: batches", kernel.value("batches"), 36)
        check.same(f"{name}: complaints of CUDA", re.findall(".*CUDA.*", reply.stderr)[:1], [])


@pytest.mark.gpu
def test_data_parallel_is_recorded_or_said(start, check):
    kernel = start()
    kernel.run("fresh(); model = nn.DataParallel(model.cuda(), [0, torch.cuda.device_count() - 1])")
    summary = kernel.profile("train(12)")
    is_recorded = kernel.value("'aten::addmm' in set(p.operators().name)")
    check.same("Recorded or said", is_recorded or "unrecorded-work" in ids(summary), True)
    check.same("Steps", summary["cell"]["steps"], 12)


@pytest.mark.gpu
def test_a_gpu_that_is_first_touched_halfway_through(start, check):
    kernel = start()
    kernel.profile("for n in range(9): work(n)")
    check.same("A cell on the CPU wakes it", kernel.value("torch.cuda.is_initialized()"), False)
    summary = kernel.profile("""
        for n in range(12):
            x = batch(n).to("cuda" if n >= 4 else "cpu")
            x @ x.T
    """)
    check.same("Devices", summary["devices"], ["cpu", "cuda:0"])
    check.same(
        "Kernels with an operator", summary["kernels_with_operator"], summary["kernel_count"]
    )
    shapes = kernel.value("list(p.kernels(by_shape=True).shapes)")
    check.same("Step 6 has its kernel", "[[106, 7], [7, 106]]" in shapes, True)
