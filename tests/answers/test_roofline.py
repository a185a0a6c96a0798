"""Arithmetic from shapes, and the roofline."""

import json

import pytest
from support import recording

import profmagic

COUNTED = """
from torch.utils.flop_counter import FlopCounterMode, flop_registry
aten = torch.ops.aten
# The counter knows the formulas of fused attention, but not the CPU's name for it.
same = {
    aten._scaled_dot_product_flash_attention_for_cpu: aten._scaled_dot_product_flash_attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: aten._scaled_dot_product_flash_attention_backward,
}
for ours, theirs in same.items():
    flop_registry.setdefault(ours, flop_registry[theirs])
q, k, v = (torch.ones(2, 4, length, 16, requires_grad=True) for length in (24, 40, 40))
def attend():
    nn.functional.scaled_dot_product_attention(q, k, v).sum().backward()
with FlopCounterMode(display=False) as counter:
    attend()
"""


def test_attention_forward_and_backward_match_the_flop_counter(kernel):
    kernel.run(COUNTED)
    kernel.profile("attend()")
    assert (
        kernel.value("p.operators(by_shape=True).flops.sum()")
        == kernel.value("counter.get_total_flops()")
        > 0
    )
    figure = json.loads(kernel.value("p.figure('roofline').to_json()"))
    assert [each["mode"] for each in figure["data"]] == ["markers", "markers"]
    assert "not known" in figure["layout"]["title"]["text"]


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("cuda_h100_qwen_infer_memory_stacks_2025.json.gz", "NVIDIA's H100 datasheet"),
        ("rocm_mi300x_resnet_ddp_train_stacks_2026.json.gz", "AMD's MI300X datasheet"),
        ("cuda_b200_llm_serving_2026.json.gz", None),
    ],
)
def test_a_peak_is_drawn_only_with_its_source_and_nothing_exceeds_it(name, source):
    figure = profmagic.load(recording(name)).figure("roofline")
    roofs, dots = (
        [each for each in figure.data if each.mode == mode] for mode in ("lines", "markers")
    )
    assert (source or "not known") in figure.layout.title.text
    assert dots
    assert bool(roofs) == bool(source)
    if roofs:
        assert max(max(each.y) for each in dots) < max(roofs[0].y)


@pytest.mark.parametrize(
    ("layer", "call", "passes"),
    [
        ("LSTM(32, 64)", "with torch.no_grad(): rnn(x)", 1),
        ("LSTM(32, 64, 2, bidirectional=True, batch_first=True)", "rnn(x)", 1),
        ("LSTM(32, 64, bias=False)", "rnn(x)", 1),
        ("LSTM(32, 64)", "rnn(x)[0].sum().backward()", 3),
        ("GRU(32, 64)", "rnn(x)", 1),
    ],
)
def test_each_position_meets_each_matrix_of_a_recurrent_layer(kernel, layer, call, passes):
    kernel.run(f"rnn, x = nn.{layer}, torch.ones(20, 8, 32, requires_grad=True)")
    kernel.profile(f"for n in range(10):\n    {call}")
    weights = kernel.value("sum(each.numel() for each in rnn.parameters() if each.dim() == 2)")
    flops = kernel.value("p.operators(by_shape=True).flops.sum()")
    assert flops == 5 * passes * 2 * 20 * 8 * weights


@pytest.mark.parametrize(
    "failing",
    [
        "torch.ones(64, 32) @ torch.ones(16, 64)",
        "torch.ones(64, 32) @ torch.ones(32, 64).double()",
        "torch.conv2d(torch.ones(1, 3, 8, 8), torch.ones(4, 5, 3, 3))",
        "torch.ones(2**24, 1) @ torch.ones(1, 2**24)",
    ],
)
def test_an_operator_that_failed_has_no_flops(kernel, failing):
    kernel.profile(f"work(0)\ntry: {failing}\nexcept RuntimeError: pass")
    assert kernel.value("p.operators(by_shape=True).flops.sum()") == 2 * 100 * 7 * 6


def test_the_roofline_says_what_it_leaves_out():
    name = "cuda_v100_resnet50_train_2021-06_memory_stacks.json.gz"
    title = profmagic.load(recording(name)).figure("roofline").layout.title.text
    assert "DGX Station datasheet" in title
    assert "The trace gives no FLOPs for convolution" in title
