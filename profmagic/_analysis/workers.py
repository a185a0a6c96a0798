"""Runs the steps again beside the workers of their loader, which have a pace of their own."""

from __future__ import annotations

import numpy as np

from profmagic._analysis.history import History
from profmagic._trace.ledger import Loader
from profmagic._trace.model import Floats

# Taking over a finished batch can take this long.
LONGEST_HANDOVER_NS = 5_000_000
_HALVINGS = 12


class Workers:
    """Arrays have a value for each row of the history. A cell without steps is one row."""

    def __init__(self, loader: Loader, history: History, work_ns: Floats) -> None:
        """`work_ns` is the time in which the program does not wait for data."""
        self._loader, self._history = loader, history
        making_ns = loader.making_ns or _making_by_the_waits_ns(loader, history)
        self.is_known = making_ns > 0
        self._work_ns = work_ns
        self._count = count = history.count if len(history) else np.ones(1)
        passes = (np.cumsum(count) - count) * loader.passes // count.sum()
        self._begins_a_pass = (np.diff(passes, prepend=-1) > 0) & (count == 1) & bool(len(history))
        self._batch_ns = making_ns / loader.workers
        self._fit_to_the_waits()

    def _fit_to_the_waits(self) -> None:
        """A few slow batches are no pace. The wait for them stays as it is."""
        loader, history, between_ns = self._loader, self._history, self._work_ns
        if len(history):  # The workers also went on while profmagic held the program up.
            between_ns = np.diff(history.end_ns, prepend=history.start_ns[0]) - history.data_ns
        seen_ns = loader.wait_ns - loader.first_wait_ns
        uneven_ns = max(seen_ns - self._waits_ns(between_ns), 0)
        self._batch_ns = max(self._batch_ns - uneven_ns / max(loader.batches, 1), 0)
        # Nor can they have been so slow that it would have waited far longer than it did.
        low_ns, high_ns = 0.0, self._batch_ns
        for _ in range(_HALVINGS):
            if self._waits_ns(between_ns) <= seen_ns + loader.prefetched * self._batch_ns:
                low_ns = self._batch_ns
            else:
                high_ns = self._batch_ns
            if low_ns == high_ns:
                break
            self._batch_ns = (low_ns + high_ns) / 2

    def hidden_ns(self, less_ns: Floats) -> float:
        """How much longer the steps would wait for data, if they had so much less to do."""
        left_ns = np.maximum(self._work_ns - less_ns, 0)
        return self._waits_ns(left_ns) - self._waits_ns(self._work_ns)

    @property
    def least_ns(self) -> float:
        """What all the steps would take if they had nothing to do but their stalls."""
        loader, history = self._loader, self._history
        if not len(history):
            return self._batch_ns * loader.batches
        stalls_ns = np.maximum(self._work_ns - history.usual_work_ns * history.count, 0)
        stalls_ns *= history.counts_for_pace
        starts_ns = loader.first_wait_ns * (1 - 1 / max(loader.passes, 1))
        return float(stalls_ns.sum() + self._waits_ns(stalls_ns) + starts_ns)

    def _waits_ns(self, work_ns: Floats) -> float:
        """Without that for the first batch of a pass, for which no worker can get ahead."""
        loader, batch_ns = self._loader, self._batch_ns
        needed_ns = self._count * batch_ns * loader.batches / self._count.sum()
        gains_ns = np.roll(work_ns, 1) - needed_ns  # A fetch follows the step before it.
        # The first batches of a pass come together. Later ones are begun as others are taken.
        first_ns = (loader.workers - 1) * batch_ns
        most_ns = max(loader.prefetched - (loader.workers + 1) / 2, 0) * batch_ns
        ahead_ns = waits_ns = 0.0
        for gain_ns, begins in zip(gains_ns.tolist(), self._begins_a_pass.tolist(), strict=True):
            ahead_ns = first_ns if begins else min(ahead_ns + gain_ns, most_ns)
            waits_ns, ahead_ns = waits_ns + max(-ahead_ns, 0), max(ahead_ns, 0)
        return waits_ns


def _making_by_the_waits_ns(loader: Loader, history: History) -> float:
    """Workers set the pace if most rounds of them are waited for. Otherwise this gives 0."""
    if history.pace is None or history.by_round(history.data_ns) <= LONGEST_HANDOVER_NS:
        return 0
    return history.usual_ns * loader.workers * history.steps / max(loader.batches, 1)
