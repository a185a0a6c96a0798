"""The rules about kernels and their host fire where they should, and not in a case close by."""

import pytest
from machine import A100, Machine, lasting_step_us
from support import finding, ids

T4 = A100 | {"name": "Tesla T4", "computeMajor": 7, "computeMinor": 5}


@pytest.fixture
def said(tmp_path):
    def said(step, count=5, **options):
        return Machine().run(step, count, warm_up=0).profile(tmp_path, **options).summary()

    return said


def saving_us(summary, id):
    return next(each["saving_us"] for each in summary["findings"] if each["id"] == id)


def gain_us(before, after):
    return lasting_step_us(before) - lasting_step_us(after)


def loading_modules(in_steps):
    def step(machine):
        with machine.operator("aten::add"), machine.inside("cudaMalloc", "cuda_runtime"):
            machine.host(300_000 if len(machine.step_ends) in in_steps else 5)
        for _ in range(4):
            machine.product(5000)
            machine.read()

    return step


def test_a_cold_start_is_named_and_not_blamed_on_the_syncs(said):
    summary = said(loading_modules({0}))
    assert ids(summary, "warning") == ["cold-start"]
    assert "host-sync" not in ids(summary)
    assert "300 ms" in finding(summary, "cold-start")
    assert "cold-start" not in ids(said(loading_modules(range(5))))
    assert ids(said(loading_modules(()))) == []


def drawing_noise(host_us, device_us):
    def step(machine):
        with machine.operator("aten::randn"), machine.operator("aten::normal_"):
            machine.host(host_us)
        machine.product(device_us)

    return step


def test_an_operator_on_the_host_is_named_if_the_device_idles_meanwhile(said):
    before = drawing_noise(40_000, 10_000)
    summary = said(before)
    assert ids(summary, "warning") == ["host-operator"]
    assert "aten::normal_" in finding(summary, "host-operator")
    expected_us = gain_us(before, drawing_noise(0, 10_000))
    assert saving_us(summary, "host-operator") == pytest.approx(expected_us, rel=0.1)
    assert ids(said(drawing_noise(10_000, 40_000))) == []


def normalising(names, compiled=False):
    def step(machine):
        for _ in range(8):
            machine.product(600)
            for name in names:
                machine.pointwise(300, name)
        if compiled:
            with machine.operator("Torch-Compiled Region: 0/0"):
                machine.launch("triton_poi_fused_add_0", 10)

    return step


def test_chains_of_elementwise_kernels_can_be_fused(said):
    before = normalising(["aten::pow", "aten::add", "aten::rsqrt", "aten::mul"])
    summary = said(before)
    assert ids(summary) == ["fusable-chains"]
    assert "torch.compile" in finding(summary, "fusable-chains")
    expected_us = gain_us(before, normalising(["aten::mul"]))
    assert saving_us(summary, "fusable-chains") == pytest.approx(expected_us, rel=0.05)
    assert ids(said(normalising(["aten::add", "aten::relu"]))) == []
    assert ids(said(normalising(["aten::pow", "aten::add", "aten::mul"], compiled=True))) == []


def updating(operator, calls):
    def step(machine):
        machine.product(3000)
        with machine.inside("Optimizer.step#Adam.step"):
            for _ in range(calls):
                machine.host(20)
                machine.pointwise(2, operator)
        machine.read()

    return step


def test_an_optimizer_that_updates_tensor_by_tensor(said):
    summary = said(updating("aten::add_", 400))
    assert ids(summary)[0] == "per-tensor-optimizer"
    assert all(each in finding(summary, "per-tensor-optimizer") for each in ("400", "fused=True"))
    assert "per-tensor-optimizer" not in ids(said(updating("aten::_foreach_add_", 400)))
    assert "per-tensor-optimizer" not in ids(said(updating("aten::add_", 20)))


def convolving(converting_us):
    def step(machine):
        for _ in range(10):
            with machine.operator("aten::cudnn_convolution"):
                if converting_us:
                    machine.launch("void cudnn::ops::nchwToNhwcKernel<__half>()", converting_us)
                machine.launch("sm80_xmma_fprop_implicit_gemm_f16f16_nhwc", 1000)

    return step


def test_conversions_around_convolutions(said):
    summary = said(convolving(250))
    assert ids(summary) == ["layout-conversions"]
    assert "memory_format=torch.channels_last" in finding(summary, "layout-conversions")
    expected_us = gain_us(convolving(250), convolving(0))
    assert saving_us(summary, "layout-conversions") == pytest.approx(expected_us, rel=0.02)
    assert ids(said(convolving(10))) == []


def multiplying(dtype, host_us=0, product_us=1000):
    def step(machine):
        for _ in range(10):
            machine.host(host_us)
            with machine.operator("aten::mm", dtype=dtype):
                machine.launch("void magma_sgemmEx_kernel<float, __nv_bfloat16>(int)", product_us)

    return step


def test_bfloat16_needs_matrix_units_that_take_it(said):
    step = multiplying("c10::BFloat16")
    summary = said(step, device=T4)
    assert ids(summary, "warning") == ["bf16-matmul"]
    assert "dtype=torch.float16" in finding(summary, "bf16-matmul")
    assert saving_us(summary, "bf16-matmul") == pytest.approx(10_000 * (1 - 8.1 / 65), rel=0.01)
    assert ids(said(step)) == []


def test_a_fix_that_gains_nothing_yet_says_what_comes_first(said):
    summary = said(multiplying("c10::BFloat16", host_us=1100), device=T4)
    assert saving_us(summary, "bf16-matmul") < 200
    assert "host" in finding(summary, "bf16-matmul")


def reducing(us, elements, name="AllReduce"):
    def step(machine):
        with machine.operator("MmBackward0", **{"Sequence number": 1, "Fwd thread id": 1}):
            machine.product(10_000)
        machine.all_reduce(us, elements, name)
        machine.product(100, after=9)

    return step


def test_a_collective_that_only_waits_is_told_from_one_that_moves_data(said):
    waiting = finding(said(reducing(30_000, 100)), "exposed-communication")
    moving = finding(said(reducing(30_000, 100_000_000)), "exposed-communication")
    assert ("late rank" in waiting, "late rank" in moving) == (True, False)
    assert ("no_sync" in waiting, "no_sync" in moving) == (False, True)


def test_the_broadcast_of_buffers_is_named(said):
    for name, is_named in {"Broadcast": True, "AllReduce": False}.items():
        text = finding(said(reducing(30_000, 100_000_000, name)), "exposed-communication")
        assert ("broadcast_buffers=False" in text) == is_named


@pytest.mark.parametrize(
    ("call", "fires"), [("cudaGraphLaunch", True), ("cudaLaunchKernel", False)]
)
def test_copies_into_a_graphs_inputs(said, call, fires):
    def step(machine):
        with machine.operator("aten::copy_"):
            machine.copy(3000, "DtoD (Device -> Device)")
        machine.launch("gemm", 7000, call=call)

    assert ("graph-copies" in ids(said(step))) == fires
