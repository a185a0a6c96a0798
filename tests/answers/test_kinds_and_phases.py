"""What kind of work the time goes to, and in which phase of a step."""

from textwrap import indent

import pytest
from machine import A100, Machine
from support import finding, ids, need_packages, recording

import profmagic
from profmagic._readers.kinds import category_of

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
    phases = phases_ms(kernel)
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


def phases_ms(kernel):
    return kernel.value("p.phases().set_index('phase').host_us.div(5000).to_dict()")


@pytest.mark.parametrize(
    "loop",
    [
        "for n in range(9):\n    x = get_batch(n)",
        "for x in map(get_batch, range(9)):",
        "batches = map(get_batch, range(9))\nfor n in range(9):\n    x = next(batches)",
    ],
    ids=["a call", "for", "next"],
)
@pytest.mark.parametrize("is_in_a_function", [False, True])
def test_fetching_without_a_loader_is_the_data_phase(kernel, loop, is_in_a_function):
    kernel.run("def get_batch(n):\n    time.sleep(0.03)\n    return batch(n)")
    cell = f"{loop}\n    model(x).sum().backward(); opt.step()"
    kernel.profile(f"def fit():\n{indent(cell, '    ')}\nfit()" if is_in_a_function else cell)
    assert 30 <= phases_ms(kernel)["data"] < 45
    assert kernel.value("p.what_if() - p.what_if(data=0)") >= 30_000
    assert "No loader" in kernel.value("repr(p)")
    assert 29_000 <= kernel.value("p.history().data_us[1:].median()") < 45_000


def test_a_call_that_runs_the_model_is_no_fetch_whatever_its_name(kernel):
    kernel.run("def get_batch(n):\n    time.sleep(0.01)\n    return model(batch(n)).sum()")
    kernel.profile("for n in range(9):\n    loss = get_batch(n)\n    loss.backward(); opt.step()")
    assert phases_ms(kernel)["data"] == 0


def test_a_closures_python_is_not_taken_for_the_frameworks(kernel):
    kernel.run("""
        def closure():
            total = sum(range(3_000_000))
            model(batch(0)).sum().backward()
    """)
    kernel.profile("for n in range(12): opt.step(closure)")
    assert "sum(range(" in finding(kernel.value("p.summary()"), "python-bound")


def test_a_closures_own_work_is_not_the_optimizers(kernel):
    kernel.run("""
        class Slow(torch.optim.SGD):
            def step(self, closure): closure(); time.sleep(0.02)
        slow = Slow(model.parameters())
        def closure(): time.sleep(0.04); model(batch(0)).sum().backward()
    """)
    kernel.profile("for n in range(9): slow.step(closure)")
    phases = phases_ms(kernel)
    assert 20 <= phases["optimizer"] < 35 and phases["other"] >= 40


def test_products_without_gradients_are_forward_outside_a_modules_call_too(kernel):
    kernel.run("wide = torch.ones(600, 600)")
    kernel.profile("for n in range(9):\n    with torch.no_grad(): model(batch(n)); wide @ wide")
    assert 5000 * phases_ms(kernel)["forward"] > kernel.value("p.operators().self_us.max()")


def test_keras_has_an_optimizer_phase_and_each_batch_once(own_kernel):
    need_packages("keras")
    own_kernel.run("""
        os.environ["KERAS_BACKEND"] = "torch"
        import keras, numpy as np
        net = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        net.compile("adam", "mse")
        update = net.optimizer._parallel_update_step
        net.optimizer._parallel_update_step = lambda *it: time.sleep(0.03) or update(*it)
    """)
    summary = own_kernel.profile("net.fit(np.ones((40, 2)), np.ones(40), batch_size=4, verbose=0);")
    assert (summary["cell"]["steps"], summary["cell"]["samples"]) == (10, 40)
    assert 30 <= phases_ms(own_kernel)["optimizer"] < 45


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("broadcast_add_fusion.1", "elementwise"),
        ("multiply_convert_fusion", "elementwise"),
        ("multiply_reduce_fusion", "reduction"),
        ("transpose_copy_fusion", "layout"),
    ],
)
def test_a_fusion_is_layout_only_if_it_computes_nothing(name, kind):
    assert category_of(name).name.lower() == kind


@pytest.mark.parametrize(
    "line", ["for key, value in scores(n).items():", "v = get_batch_scores(n)\n    if v:"]
)
def test_slow_metrics_are_no_data(kernel, line):
    kernel.run("scores = get_batch_scores = lambda n: time.sleep(0.04) or {'loss': n}")
    summary = kernel.profile(f"for n in range(9):\n    train_step(n)\n    {line}\n        pass")
    assert phases_ms(kernel)["data"] == 0 and "input-bound" not in ids(summary)
