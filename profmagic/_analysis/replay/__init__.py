"""What the mean step would be after a change."""

from profmagic._analysis.replay.change import Change
from profmagic._analysis.replay.model import FACTORS, Replay
from profmagic._analysis.replay.usual_changes import Outcome, outcomes

__all__ = ["FACTORS", "Change", "Outcome", "Replay", "outcomes"]
