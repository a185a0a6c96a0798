"""The Overview's kinds, phases and predictions, in a page without a kernel."""

import re

from browser import tab
from machine import Machine


def learning(machine):
    machine.load(6000)
    with machine.operator("aten::mm", **{"Sequence number": 1}):
        machine.launch("forward_gemm", 1000)
    machine.pointwise(500)
    with machine.operator("MmBackward0", **{"Sequence number": 1, "Fwd thread id": 1}):
        machine.product(2000)
    machine.read()


def test_a_kind_and_a_phase_lead_to_their_kernels(show, tmp_path, expect):
    viewer = show(Machine().run(learning).profile(tmp_path))
    rows = viewer.locator(".rows:visible .row")
    for part, kernels in {"matmul": ["s16816gemm", "forward_gemm"], "backward": ["s16816"]}.items():
        tab(viewer, "Overview")
        viewer.get_by_role("button", name=re.compile(f"^{part}")).click()
        viewer.get_by_label("Group by operator and shape").uncheck()
        expect(rows).to_contain_text(kernels)
        expect(rows).to_have_count(len(kernels))


def test_the_predictions_are_those_of_what_if(show, tmp_path, expect):
    profile = Machine().run(learning).profile(tmp_path)
    panel = show(profile).locator("section", has_text="What if")
    for label, factors in {"No loader": {"data": 0}, "Products twice": {"matmul": 0.5}}.items():
        expect(panel.locator(".bar-row", has_text=label).first).to_contain_text(
            f"{profile.what_if(**factors) / 1000:.2f} ms"
        )
