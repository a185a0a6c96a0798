"""A host and a GPU on a made-up clock. A program runs on them and leaves a trace in Kineto's format.

It shares nothing with the product's replay, so running a changed program checks a prediction.
"""

from collections import defaultdict
from contextlib import contextmanager

from traces import span, write

import profmagic

A100 = {"id": 0, "name": "NVIDIA A100-SXM4-40GB", "computeMajor": 8, "computeMinor": 0}
_LAUNCH_LAG_US, _QUEUE_LAG_US, _WAKING_US = 6, 1, 3


class Machine:
    def __init__(self, **factors):
        """The factors are those of `what_if`."""
        self.factors = defaultdict(lambda: 1, factors)
        self.events, self.now, self.step_ends = [], 1000.0, []
        self._free = defaultdict(float)  # When each stream will have done its work.
        self._id = 0

    def host(self, us):
        self.now += us * self.factors["host"]

    @contextmanager
    def inside(self, name, category="user_annotation", **args):
        began = self.now
        yield
        self.events.append(span(category, name, began, self.now - began, **args))

    @contextmanager
    def operator(self, name, shapes=((256, 256), (256, 256)), dtype="c10::Half", **args):
        inputs = {"Input Dims": shapes, "Input type": [dtype] * len(shapes)}
        with self.inside(name, "cpu_op", **inputs, **args):
            self.host(5)
            yield
            self.host(1)
        self.host(1)

    def _queue(self, call, category, name, us, stream, after=None):
        self._id += 1
        ready = max(self._free[stream], self._free[after]) + _QUEUE_LAG_US
        with self.inside(call, "cuda_runtime", correlation=self._id):
            self.host(4)
        start = max(self.now + _LAUNCH_LAG_US, ready)
        self._free[stream] = start + us
        self.events.append(span(category, name, start, us, 0, stream, correlation=self._id))

    def launch(self, name, us, kind="other", stream=7, after=None, call="cudaLaunchKernel"):
        """`after` is another stream, whose work so far it waits for."""
        self._queue(call, "kernel", name, us * self.factors[kind], stream, after)

    def copy(self, us, way="HtoD (Pinned -> Device)"):
        self._queue("cudaMemcpyAsync", "gpu_memcpy", f"Memcpy {way}", us * self.factors["copy"], 7)

    def product(self, us, **options):
        with self.operator("aten::mm"):
            self.launch("ampere_fp16_s16816gemm_fp16_128x128", us, "matmul", **options)

    def pointwise(self, us, name="aten::mul", **inputs):
        with self.operator(name, **inputs):
            self.launch("vectorized_elementwise_kernel", us, "elementwise")

    def all_reduce(self, us, elements=25_000_000, name="AllReduce"):
        with self.operator("record_param_comms", [[elements]], "float"):
            self.launch(f"ncclDevKernel_{name}_RING_LL", us, "communication", stream=9, after=7)

    def load(self, us):
        with self.inside("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            self.now += us * self.factors["data"]

    def read(self):
        """As `loss.item()` does."""
        with self.operator("aten::item", [[]]), self.operator("aten::_local_scalar_dense", [[]]):
            self._id += 1
            with self.inside("cudaStreamSynchronize", "cuda_runtime", correlation=self._id):
                self.now = max(self.now, self._free[7]) + _WAKING_US

    def run(self, step, count=5, warm_up=1):
        """Of the steps that warm up, the trace has only the work that is still to be done."""
        for _ in range(warm_up):
            step(self)
        self.events = [
            each for each in self.events if each["pid"] == 0 and each["ts"] + each["dur"] > self.now
        ]
        for number in range(count):
            with self.inside(f"ProfilerStep#{number}"):
                step(self)
                self.host(1)
            self.step_ends.append(max(self.now, *self._free.values()))
        return self

    def profile(self, folder, device=A100):
        properties = [device | {"warpSize": 32}]
        return profmagic.load(write(folder / "t.json", self.events, deviceProperties=properties))


def lasting_step_us(step, **factors):
    """The pace that a long loop settles at."""
    ends = Machine(**factors).run(step, 60).step_ends
    return (ends[-1] - ends[9]) / 50
