"""What kind of work the time goes to, and in which phase of a step."""

import pytest
from machine import A100, Machine
from support import need_packages, recording

import profmagic

WITH_OPERATORS = [
    "cuda_a100_ddp_train_nccl_args_2024.json.gz",
    "cuda_a100_stream_sync_tiny.json.gz",
    "cuda_b200_llm_serving_2026.json.gz",
    "cuda_dlrm_8ranks_2023",
    "cuda_h100_qwen_infer_memory_stacks_2025.json.gz",
    "cuda_resnet50_train_2021-01_oldest.json.gz",
    "cuda_rtx2080ti_train_id_collision_2023.json.gz",
    "cuda_v100_resnet50_train_2021-06_memory_stacks.json.gz",
    "cuda_v100_resnet50_train_2021-06_slow_loader.json.gz",
    "cuda_v100_train_nccl_2022.json.gz",
    "cuda_a100_train_cudagraphs_2023.json.gz",
    "cuda_a100_triton_tiny.json.gz",
    "mtia_inference_2026.json.gz",
    "rocm_mi300x_norms_train_memory_stacks_2026.json.gz",
    "rocm_mi300x_resnet_ddp_train_stacks_2026.json.gz",
    "rocm_vllm_decode_hipgraph_2026.json.gz",
    "../ascend/pt_level1_text",
    "../ascend/pt_level1_db",
    "../xla/mi300_conv_8gpu.xplane.pb",
    "../paddle/synthetic_gpu.paddle_trace.json",
    "../tensorflow/bert_multi_gpu.xplane.pb",
]


@pytest.mark.parametrize("name", WITH_OPERATORS)
def test_nine_tenths_of_kernel_time_have_a_kind(name):
    profile = profmagic.load(recording(name))
    kinds, total_us = (
        profile.kinds().set_index("kind").total_us,
        profile.summary()["kernel_time_us"],
    )
    assert kinds.sum() == pytest.approx(total_us)
    assert kinds.get("other", 0) <= 0.1 * total_us
    assert set(profile.kernels().kind) <= set(kinds.index)


def test_a_fusion_has_the_kind_of_the_product_in_it():
    kinds = profmagic.load(recording("cpu_train.xplane.pb", "xla")).kinds().set_index("kind")
    assert kinds.total_us.get("other", 0) < 0.1 * kinds.total_us.sum()


def learning(machine):
    machine.load(3000)
    with machine.operator("aten::mm", [[4096, 4096]] * 2, **{"Sequence number": 1}):
        machine.launch("a_name_that_says_nothing", 1000)
    machine.launch("void flash_fwd_kernel<Flash_fwd_kernel_traits<64>>()", 50)
    backward = machine.operator("MmBackward0", **{"Sequence number": 1, "Fwd thread id": 1})
    with backward, machine.operator("aten::mm", [[4096, 4096]] * 2):
        machine.launch("a_name_that_says_nothing", 2000)
    with machine.inside("Optimizer.step#SGD.step"):
        machine.host(500)
        machine.pointwise(100)
    machine.read()


def test_the_kind_is_the_operators_and_failing_that_the_names(tmp_path):
    kinds = Machine().run(learning).profile(tmp_path).kinds().set_index("kind")
    assert kinds.total_us.to_dict() == {"matmul": 15_000, "elementwise": 500, "attention": 250}
    assert kinds.flops.dropna().to_dict() == {"matmul": 10 * 2 * 4096**3}


def test_a_kernel_has_the_phase_of_its_launch(tmp_path):
    profile = Machine().run(learning).profile(tmp_path)
    phases = profile.phases().set_index("phase")
    expected = {"data": 0, "forward": 5000, "backward": 10_000, "optimizer": 500, "other": 250}
    assert phases.device_us.to_dict() == expected
    assert phases.host_us[["data", "optimizer"]].tolist() == [15_000, 5 * 511]
    assert phases.host_us.sum() == pytest.approx(profile.steps().host_us.sum())


def test_utilisation_is_given_only_where_the_peak_and_the_flops_are_known(tmp_path):
    profile = Machine().run(learning).profile(tmp_path)
    reached = 2 * 2 * 4096**3 / (profile.steps().duration_us.mean() / 1e6)
    assert profile.summary()["flops_utilisation"] == pytest.approx(reached / 312e12)
    unknown = Machine().run(learning).profile(tmp_path, A100 | {"name": "A card of next year"})
    assert unknown.summary()["flops_utilisation"] is None

    def with_much_attention(machine):
        learning(machine)
        machine.launch("void flash_fwd_kernel<Flash_fwd_kernel_traits<64>>()", 1000)

    assert (
        Machine().run(with_much_attention).profile(tmp_path).summary()["flops_utilisation"] is None
    )


def test_the_h100_reaches_a_sixth_of_its_peak():
    profile = profmagic.load(recording("cuda_h100_qwen_infer_memory_stacks_2025.json.gz"))
    assert profile.summary()["flops_utilisation"] == pytest.approx(0.17, abs=0.01)


@pytest.mark.parametrize(("count", "first"), [(5, "Device time"), (200, "Self host")])
def test_tables_lead_with_host_time_where_the_host_is_the_limit(tmp_path, count, first):
    def step(machine):
        with machine.operator("aten::index_select"):
            machine.host(50 * count)
            machine.launch("indexSelectLargeIndex", 1)
        machine.product(3000)

    table = repr(Machine().run(step).profile(tmp_path)).partition("\nOperator ")[2]
    assert table.splitlines()[1].startswith("aten::mm") == (first == "Device time")


def test_on_a_cpu_known_sleeps_land_in_their_phases(kernel):
    kernel.run("""
        class Slow(torch.autograd.Function):
            @staticmethod
            def forward(_, x): time.sleep(0.02); return x.clone()
            @staticmethod
            def backward(_, gradient): time.sleep(0.04); return gradient
        class Net(nn.Linear):
            def forward(self, x): return Slow.apply(super().forward(x))
        net = Net(7, 1); sgd = torch.optim.SGD(net.parameters())
        def batches():
            for n in range(9): time.sleep(0.06); yield batch(n)
    """)
    kernel.profile("for x in batches():\n    net(x).sum().backward(); sgd.step(); time.sleep(0.01)")
    phases = kernel.value("p.phases().set_index('phase').host_us.div(5000).to_dict()")
    slept_ms = {"data": 60, "forward": 20, "backward": 40, "optimizer": 0, "other": 10}
    assert all(ms <= phases[name] < ms + 15 for name, ms in slept_ms.items()), phases
    assert kernel.value("p.kinds().total_us.sum()") == pytest.approx(
        kernel.value("p.operators().self_us.sum()")
    )


def test_named_scopes_of_jax_are_modules(kernel):
    need_packages("jax")
    kernel.run("""
        import jax, jax.numpy as jnp
        @jax.jit
        def f(a):
            with jax.named_scope("heavy"):
                with jax.named_scope("inner"): a = jnp.tanh(a @ a)
                a = a @ a @ a
            with jax.named_scope("light"): return jnp.sort(a[0]).sum()
        a = jnp.ones((256, 256)); f(a).block_until_ready()
    """)
    kernel.profile("for n in range(10):\n    f(a)")
    spent_us = kernel.value("p.modules().set_index('module').forward_us.to_dict()")
    assert list(spent_us) == ["heavy", "heavy.inner", "light"]
    assert spent_us["heavy"] > spent_us["heavy.inner"] > spent_us["light"] > 0
    kernel.run("gradient = jax.jit(jax.grad(f)); gradient(a).block_until_ready()")
    kernel.profile("for n in range(10):\n    gradient(a)")
    assert kernel.value("p.modules().set_index('module').backward_us['heavy']") > 0
