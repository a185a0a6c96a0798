from types import SimpleNamespace

import jax
from jax._src.lib import _profiler

pending, launched, failures = [], [], []
cuts = 0
_initialized = False


def _new_session():
    options = _profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 1, True
    return _real_session(options)


_real_session = _profiler.ProfilerSession
profiler = SimpleNamespace(TraceMe=_profiler.TraceMe, TslProfilerSessionWrapper=_new_session)


def _xla_runtime_is_initialized():
    return _initialized


def _xla_get_default_device():
    global _initialized
    _initialized = True
    return "xla:0"


def _raise_a_failure_once():
    if failures:
        raise failures.pop()


def _xla_step_marker(device, devices, wait):
    global cuts
    _raise_a_failure_once()
    cuts += 1
    while pending:
        try:
            launched.append(pending.pop(0)())
        except RuntimeError as failure:
            failures.append(failure)
    if wait:
        _xla_wait_device_ops(devices)


def _xla_wait_device_ops(devices):
    _raise_a_failure_once()
    jax.block_until_ready(launched)
    launched.clear()
