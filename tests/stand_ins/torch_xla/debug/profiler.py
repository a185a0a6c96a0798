from types import SimpleNamespace

from torch_xla import _XLAC

_profile_state = SimpleNamespace(profile_session=None, folder=None)


def start_trace(folder):
    _profile_state.profile_session = _XLAC.profiler.TslProfilerSessionWrapper()
    _profile_state.folder = folder


def stop_trace():
    session, _profile_state.profile_session = _profile_state.profile_session, None
    session.export(session.stop(), _profile_state.folder)
