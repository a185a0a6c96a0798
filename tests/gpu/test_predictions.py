"""What a replay predicts, against the step once the change is really made."""

import pytest

PARTS = """
calibrate(); fresh(); model.to(DEVICE)
x = torch.ones(4, 7, device=DEVICE)
def loop(count, loading_ms, host_ms, device_ms, reads=False):
    for _ in DataLoader(Slow(count, loading_ms)):
        until = time.perf_counter() + host_ms / 1000
        while time.perf_counter() < until: pass
        loss = model(x).sum()
        loss.backward(); opt.step(); busy(device_ms)
        if reads: loss.item()
"""


def mean_step_us(kernel, arguments):
    return kernel.value(f"wall_us('loop(30, {arguments})') / 30")


def test_a_step_without_its_loader(start, check):
    kernel = start()
    kernel.run(PARTS)
    kernel.profile("loop(12, 40, 5, 20)")
    check.time("As it is", kernel.value("p.what_if()"), mean_step_us(kernel, "40, 5, 20"))
    check.time("No loader", kernel.value("p.what_if(data=0)"), mean_step_us(kernel, "0, 5, 20"))


@pytest.mark.gpu
def test_fixes_that_pay_now_and_later(start, check):
    kernel = start()
    kernel.run(PARTS)
    summary = kernel.profile("loop(12, 10, 20, 40, True)")
    as_it_is_us = mean_step_us(kernel, "10, 20, 40, True")
    check.time("As it is", kernel.value("p.what_if()"), as_it_is_us, 0.05)
    quicker_us = mean_step_us(kernel, "10, 20, 20, True")
    check.time("Kernels twice as fast", kernel.value("p.what_if(other=0.5)"), quicker_us, 0.05)
    savings = {each["id"]: each["saving_us"] for each in summary["findings"]}
    saved_us = as_it_is_us - mean_step_us(kernel, "10, 20, 40")
    check.time("Saving without the read", savings.get("host-sync"), saved_us)

    kernel.profile("loop(12, 0, 30, 10)")
    hidden_us = mean_step_us(kernel, "0, 30, 5")
    check.time("Behind a slow host", kernel.value("p.what_if(other=0.5)"), hidden_us, 0.05)
    both_us = mean_step_us(kernel, "0, 0, 5")
    check.time("With a quick host", kernel.value("p.what_if(other=0.5, host=0)"), both_us)
