"""Common mistakes that the window's operators reveal."""

from __future__ import annotations

from profmagic._analysis.findings.mistakes import anomaly, batches, eager, gradients, sequences

RULES = (
    anomaly.anomaly_detection,
    gradients.needless_gradients,
    batches.small_batch,
    eager.not_jitted,
    sequences.no_kv_cache,
    sequences.mostly_padding,
)
