"""What libraries are doing: fetching batches, compiling, and a trainer's work between steps."""

import gc
import pickle
import re
import sys
import threading
import time
import weakref
from collections import Counter, UserDict
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from textwrap import dedent
from types import SimpleNamespace

import pytest
import torch
from support import need_packages
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, TensorDataset

from profmagic._capture.backends.libraries import followed
from profmagic._capture.backends.libraries.marker import Marker
from profmagic._capture.backends.pytorch import compiler
from profmagic._capture.source.activities import Activities
from profmagic._faults import Faults
from profmagic._trace.ledger import Activity

TEN = TensorDataset(torch.ones(10, 3), torch.ones(10))


@contextmanager
def following():
    listener = SimpleNamespace(activities=Activities(), faults=Faults())
    with followed(listener, compiler.opaque, compiler.never_compile, compiler.is_traced):
        yield listener.activities
    assert listener.activities.present is Activity.OTHER


def totals_ns(activities):
    times, kinds, found = activities.switches[::2], activities.switches[1::2], Counter()
    for start, end, kind in zip(times, times[1:], kinds, strict=False):
        found[kind] += end - start
    return found


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class Calling:
    """A dataset that calls a function for each sample."""

    def __init__(self, function):
        self.function = function

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.function()
        return index


def time_first(rows):
    return torch.stack(rows, dim=1)


def encoded(rows):
    return UserDict(input_ids=torch.stack(rows))


SEQUENCES = [torch.ones(3)] * 10
LOADERS = {
    "a short last batch": (10, lambda: DataLoader(TEN, 4)),
    "drop_last": (8, lambda: DataLoader(TEN, 4, drop_last=True)),
    "time first": (10, lambda: DataLoader(SEQUENCES, 4, collate_fn=time_first)),
    "no tensor": (10, lambda: DataLoader(TEN, 4, collate_fn=str)),
    "workers": (10, lambda: DataLoader(TEN, 4, collate_fn=str, num_workers=1)),
    "own batch sampler": (4, lambda: DataLoader(TEN, batch_sampler=[[0], [1, 2, 3]], collate_fn=str)),
    "indexed by a list": (10, lambda: DataLoader(TEN, None, sampler=BatchSampler(range(10), 4, False))),
    "stream": (10, lambda: DataLoader(Stream(SEQUENCES), 4)),
    "encoded stream": (10, lambda: DataLoader(Stream(SEQUENCES), 4, collate_fn=encoded)),
    "stream with time first": (None, lambda: DataLoader(Stream(SEQUENCES), 4, collate_fn=time_first)),
    "stream of batches": (20, lambda: DataLoader(Stream([TEN.tensors] * 2), None)),
    "single samples": (None, lambda: DataLoader(TEN, None)),
}  # fmt: skip


@pytest.mark.parametrize(("samples", "make"), LOADERS.values(), ids=LOADERS)
def test_samples_are_right_or_unknown(samples, make):
    with following() as activities:
        for _ in make():
            pass
    assert activities.samples == samples


@pytest.mark.parametrize("are_persistent", [False, True])
def test_workers_that_start_slowly(are_persistent):
    loader = DataLoader(
        TEN,
        4,
        num_workers=1,
        persistent_workers=are_persistent,
        worker_init_fn=lambda _: time.sleep(0.05),
        multiprocessing_context="fork",
    )
    with following() as activities:
        activities.site = lambda: 7
        for _ in range(2):
            for _ in loader:
                pass
        next(iter(loader))  # Dropping the iterator stops its workers.
    (facts,) = activities.loaders()
    assert (facts.site, facts.workers, facts.prefetched) == (7, 1, 2)
    assert (facts.are_persistent, facts.passes, facts.batches) == (are_persistent, 3, 7)
    assert activities.samples == 24
    assert (50e6 if are_persistent else 150e6) < facts.first_wait_ns < facts.wait_ns
    assert facts.wait_ns == totals_ns(activities)[Activity.DATA]


class Cached:
    """Its first sample takes long, and each is slow only once."""

    def __init__(self):
        self.seen = set()

    def __len__(self):
        return 8

    def __getitem__(self, index):
        time.sleep(0 if index in self.seen else 0.02 if self.seen else 1)
        self.seen.add(index)
        return list(DataLoader(TEN))[index]


def test_workers_tell_how_long_a_batch_takes_them_in_this_recording():
    loader = DataLoader(
        Cached(), 4, num_workers=1, persistent_workers=True, multiprocessing_context="fork"
    )
    making_ns = []
    for _ in range(2):
        with following() as activities:
            assert len(list(loader)) == 2
        making_ns.append(activities.loaders()[0].making_ns)
    assert 0 < making_ns[1] < 40e6 < 80e6 <= making_ns[0] < 500e6


def compute(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass


@pytest.mark.parametrize(("spend", "idle_share"), [(time.sleep, 1), (compute, 0)])
def test_workers_tell_sleep_from_computing(spend, idle_share):
    options = {"collate_fn": lambda _: spend(0.1), "multiprocessing_context": "fork"}
    with following() as activities:
        assert len(list(DataLoader(TEN, 2, num_workers=1, **options))) == 5
    (facts,) = activities.loaders()
    assert facts.idle_ns / facts.making_ns == pytest.approx(idle_share, abs=0.3)


def test_a_loaders_line_is_the_first_that_fetches():
    with following() as activities:
        activities.site = lambda: 1
        batches = iter(DataLoader(TEN, 4))
        activities.site = lambda: 2
        next(batches)
    assert activities.loaders()[0].site == 2


def failure_in_a_worker(kind, dataset, **options):
    batches = iter(DataLoader(dataset, num_workers=1, multiprocessing_context="fork", **options))
    with pytest.raises(kind) as raised:
        next(batches)
    batches._shutdown_workers()  # Left to the garbage collector, that takes 5 s of a later test.
    return str(raised.value)


@dataclass(frozen=True)
class BadSample(Exception):
    text: str


def test_an_error_that_cannot_be_changed_stays_what_it_is():
    def fail(_):
        raise BadSample("bad")

    with following():
        assert "BadSample" in failure_in_a_worker(BadSample, TEN, collate_fn=fail)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="raising again puts the frame back")
def test_the_error_of_a_worker_is_as_it_would_be():
    expected = failure_in_a_worker(IndexError, [1], sampler=[99])
    with following():
        assert failure_in_a_worker(IndexError, [1], sampler=[99]) == expected


def test_a_pass_that_began_earlier():
    batches = iter(DataLoader(TEN, 4, num_workers=1))
    next(batches)
    with following() as activities:
        assert len(list(batches)) == 2
    assert (activities.samples, activities.loaders()[0].batches) == (6, 2)


def test_the_notes_about_a_batch_are_our_own_time_and_the_fetch_is_not():
    fetching_ns = []
    with following() as activities:
        activities.on_batch = lambda _: time.sleep(0.002)
        list(DataLoader(Calling(lambda: fetching_ns.append(time.perf_counter_ns())), 2))
    spans = list(zip(activities.own_spans[::2], activities.own_spans[1::2], strict=True))
    assert sum(end - start > 2e6 for start, end in spans) >= activities.loaders()[0].batches > 0
    assert not [each for each in fetching_ns for start, end in spans if start < each < end]


def test_the_wait_leaves_out_compiling():
    def pause():
        activities.switch(Activity.COMPILING)
        time.sleep(0.001)
        activities.switch(Activity.DATA)

    with following() as activities:
        list(DataLoader(Calling(pause), 2))
    assert totals_ns(activities)[Activity.COMPILING] > 4e6
    assert activities.loaders()[0].wait_ns == totals_ns(activities)[Activity.DATA]


def test_only_the_programs_own_fetching_counts():
    with following() as activities:
        list(DataLoader(Calling(lambda: list(DataLoader(TEN))), 2))
        thread = threading.Thread(target=lambda: list(DataLoader(TEN)))
        thread.start()
        thread.join()
    assert (activities.samples, len(activities.loaders())) == (4, 1)


def test_nothing_is_kept_or_left_behind():
    pickle.dumps(DataLoader(TEN))  # The first time, pickle leaves a note on the class.
    kinds = DataLoader, *type(iter(DataLoader(TEN))).__mro__[:2]
    before = [dict(vars(each)) for each in kinds], list(sys.meta_path)
    with following() as activities:
        loader = DataLoader(TEN, 4)
        batches, kept = iter(loader), DataLoader.__iter__
        references = [weakref.ref(each) for each in (loader, batches, next(batches)[0])]
        assert len(pickle.loads(pickle.dumps(loader))) == 3
        gc.disable()
        del loader, batches
        alive = [each() for each in references]
        gc.enable()
        assert alive == [None] * 3
    assert ([dict(vars(each)) for each in kinds], sys.meta_path) == before
    kept(DataLoader(TEN))
    assert len(activities.loaders()) == 1


def test_an_interrupt_in_any_of_our_functions_leaves_no_activity_open():
    def interrupt(frame, event, _):
        nonlocal calls_left
        if event in ("call", "c_return") and "_capture" in frame.f_code.co_filename:
            calls_left -= 1
            if calls_left < 0:
                raise KeyboardInterrupt

    with following() as activities:
        for calls in range(10_000):
            calls_left, loader = calls, DataLoader(TEN, 10)
            try:
                sys.setprofile(interrupt)
                list(loader)
                break
            except KeyboardInterrupt:
                assert activities.present is Activity.OTHER
            finally:
                sys.setprofile(None)
    assert calls > 30


# The rest runs under the magic. `doing()` notes the activity under way, at places that we know.

WATCH = """
import logging, warnings
def watch():
    global seen, noted
    seen, noted = profmagic._capture.active.session._intake.activities, set()
def doing(place):
    noted.add(f"{place}: {seen.present.name}")
def compilations():
    return [(each.framework, each.name, each.reason) for each in seen.compilations]
"""


@pytest.fixture(scope="module")
def watched(module_kernel):
    module_kernel.run(WATCH)
    return module_kernel


def noted(kernel, cell, options="--backend torch"):
    kernel.profile(f"watch()\n{dedent(cell).strip()}", options)
    assert kernel.value("seen.present.name") == "OTHER"
    return set(kernel.value("list(noted)"))


def test_a_library_that_is_half_imported_is_patched_when_it_is_whole(tmp_path, monkeypatch):
    (tmp_path / "half_made.py").write_text("import sys\nsys.meanwhile()\nwhole = True")
    listener = SimpleNamespace(activities=Activities(), faults=Faults())
    marker, found = Marker(listener, lambda it: it, lambda it: it, lambda: False), []
    meanwhile = partial(marker.when_loaded, "half_made", lambda module: found.append(module.whole))
    monkeypatch.setattr(sys, "meanwhile", meanwhile, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    assert type(import_module("half_made").__spec__) is ModuleSpec
    assert found == [True]


def test_torch_compile(watched):
    assert noted(
        watched,
        """
        from concurrent.futures import ThreadPoolExecutor
        from torch._dynamo.backends.common import aot_autograd
        from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
        warnings.filterwarnings("ignore", "Guards may run slower")  # Torch on Python 3.13.0.
        def compiler(place):
            return lambda graph, _: doing(place) or make_boxed_func(graph.forward)
        backend = aot_autograd(fw_compiler=compiler("forward"), bw_compiler=compiler("backward"))
        @torch.compile(backend=backend, dynamic=False)
        def wave(x):
            return x.sin().sum()
        for size in (2, 2, 3):
            wave(torch.ones(size, requires_grad=True)).backward()
            doing("after")

        # On an accelerator, the backward pass runs on another thread while the program waits.
        loss, x = wave(torch.ones(4, requires_grad=True)), torch.ones((), requires_grad=True)
        x.register_hook(lambda _: ThreadPoolExecutor().submit(loss.backward).result())
        x.backward()
        """,
    ) == {"forward: COMPILING", "backward: COMPILING", "after: OTHER"}
    found = watched.value("compilations()")
    assert [each[:2] for each in found] == [["torch", "wave"], ["torch", None]] * 3
    assert found[0][2] is None
    assert re.fullmatch(r"tensor .* size mismatch at index 0. expected 2, actual 3", found[2][2])


def test_a_loader_inside_a_compiled_function_adds_no_graph_or_break(watched):
    setup = """
        from torch._dynamo.utils import counters
        warnings.filterwarnings("ignore", "Guards may run slower")
        torch._dynamo.reset(); counters.clear(); graphs = []
        @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph.forward)
        def fetching(loader):
            return next(iter(loader)).sin() + 1
        loader = torch.utils.data.DataLoader([torch.ones(2)] * 4, 2)
    """
    loop, counts = "for n in range(3): fetching(loader)", []
    for run in (watched.run, watched.profile):
        watched.run(setup)
        run(loop)
        counts.append(watched.value("[len(graphs), sum(counters['graph_break'].values())]"))
    assert counts[0] == counts[1]


@pytest.mark.libraries
class TestLibraries:
    def test_transformers(self, watched):
        need_packages("transformers", "accelerate")
        watched.run("""
            import transformers
            class Net(nn.Linear):
                def forward(self, x, labels):
                    doing("training" if self.training else "evaluating")
                    return {"loss": super().forward(x).sum()}
            class Own(transformers.Trainer):
                def evaluate(self, *args, **kwargs):
                    doing("override")
                    return super().evaluate(*args, **kwargs)
                def _save(self, folder):
                    doing("saving")
                    super()._save(folder)
                predict = staticmethod(lambda: None)
            class Callback(transformers.TrainerCallback):
                def on_log(self, *args, logs, **kwargs):
                    trainer.predict()
                    if "loss" in logs: doing("logging")
            rows = [{"x": torch.ones(2), "labels": 0}] * 16
            trainer = Own(Net(2, 1), transformers.TrainingArguments(
                "out", max_steps=4, eval_strategy="steps", eval_steps=2, save_steps=2, logging_steps=2,
                report_to=[], disable_tqdm=True, use_cpu=True,
            ), train_dataset=rows, eval_dataset=rows, callbacks=[Callback()])
            before = dict(vars(Own)), dict(vars(transformers.Trainer))
        """)
        assert noted(watched, "trainer.train()") == {
            *("training: OTHER", "evaluating: EVALUATION", "override: EVALUATION"),
            *("saving: SAVING", "logging: LOGGING"),
        }
        assert watched.value("seen.samples") == 32
        assert noted(watched, "trainer.evaluate()") == {"evaluating: OTHER", "override: OTHER"}
        assert watched.value("before == (vars(Own), vars(transformers.Trainer))")

    @pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
    def test_lightning(self, watched, package):
        need_packages("lightning")
        watched.run(f"""
            import {package} as pl
            for name in ("lightning", "lightning.fabric", "lightning_fabric", "{package}"):
                logging.getLogger(name).setLevel(logging.ERROR)
            warnings.filterwarnings("ignore", module=".*lightning")
            class Lit(pl.LightningModule):
                def __init__(self):
                    super().__init__()
                    self.layer = nn.Linear(2, 1)
                def training_step(self, x):
                    doing("training"); self.log("one", 1.0)
                    return self.layer(x).sum()
                def validation_step(self, x): doing("evaluating")
                def on_save_checkpoint(self, _): doing("saving")
                def configure_optimizers(self): return torch.optim.SGD(self.parameters())
            class Logger(pl.loggers.Logger):
                name, version = "", 0
                def log_hyperparams(self, _): pass
                def log_metrics(self, metrics, step): "one" in metrics and doing("logging")
            trainer = pl.Trainer(max_epochs=1, val_check_interval=2, log_every_n_steps=1,
                logger=Logger(), enable_progress_bar=False, enable_model_summary=False,
                callbacks=pl.callbacks.ModelCheckpoint("{package}", save_on_train_epoch_end=False))
            loader = torch.utils.data.DataLoader([torch.ones(2)] * 8, 2)
        """)
        assert noted(watched, "trainer.fit(Lit(), loader, loader)") == {
            *("training: OTHER", "evaluating: EVALUATION", "saving: SAVING", "logging: LOGGING")
        }
        assert watched.value("seen.samples") == 8
        assert noted(watched, "trainer.validate(Lit(), loader)") == {"evaluating: OTHER"}

    def test_keras(self, watched):
        need_packages("keras")
        watched.run("""
            os.environ["KERAS_BACKEND"] = "torch"
            import keras, numpy as np
            class Net(keras.Sequential):
                def save_weights(self, *args, **kwargs): doing("saving")
            net = Net([keras.Input((2,)), keras.layers.Dense(1)])
            net.compile("sgd", "mse")
            x, y = np.ones((10, 2)), np.ones(10)
            callbacks = [
                keras.callbacks.ModelCheckpoint("net.weights.h5", save_weights_only=True),
                keras.callbacks.LambdaCallback(on_test_begin=lambda _: doing("evaluating")),
            ]
            options = dict(batch_size=4, callbacks=callbacks, verbose=0)
        """)
        cell = "net.fit(x, y, validation_data=(x, y), epochs=2, **options)"
        assert noted(watched, cell) == {"evaluating: EVALUATION", "saving: SAVING"}
        # The batch that builds the model is none. Keras's own loader is not the user's to tune.
        assert watched.value("[seen.samples, seen.loaders()]") == [20, []]
        assert noted(watched, "net.evaluate(x, y, **options)") == {"evaluating: OTHER"}

    def test_jax_with_torchs_loader(self, watched):
        need_packages("jax")
        watched.run("""
            import jax, numpy as np
            jax.devices()
            @jax.jit
            def wave(x):
                doing("tracing")
                return jax.jit(jax.numpy.sin)(x)
        """)
        cell = """
            for x in torch.utils.data.DataLoader(np.ones(10), 4):
                wave(x.numpy()); doing("after")
        """
        assert noted(watched, cell, "--backend jax") == {"tracing: COMPILING", "after: OTHER"}
        assert watched.value("[compilations(), seen.samples]") == [[["jax", "wave", None]] * 2, 10]

    def test_paddle(self, watched):
        need_packages("paddle")
        watched.run("""
            import paddle
            rows = paddle.io.TensorDataset([paddle.ones([10, 2])])
        """)
        noted(
            watched, "for x in paddle.io.DataLoader(rows, batch_size=4): pass", "--backend paddle"
        )
        assert watched.value("[seen.samples, seen.loaders()[0].batches]") == [10, 3]
