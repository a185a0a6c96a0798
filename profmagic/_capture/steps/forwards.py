"""Steps that are outermost calls of a model, as in `generate()`."""

from __future__ import annotations

from collections.abc import Hashable

from profmagic._capture.steps.candidates import Candidate, Candidates, Certainty
from profmagic._capture.steps.events import ModelCalled

_MOST_MODELS = 8  # In one statement.


class Forwards:
    def __init__(self, candidates: Candidates, is_forced: bool) -> None:
        self._candidates, self._is_forced = candidates, is_forced
        self._by_model: dict[Hashable, Candidate] = {}
        self._sites: set[tuple[Hashable, Hashable]] = set()

    @property
    def are_established(self) -> bool:
        return any(each.established for each in self._by_model.values())

    @property
    def are_done(self) -> bool:
        return any(each.is_done for each in self._by_model.values())

    @property
    def counted(self) -> Hashable | None:
        return next((model for model, each in self._by_model.items() if each.established), None)

    def called(self, call: ModelCalled, line: int | None) -> None:
        """A model makes steps once the same place in the program has called it twice."""
        if (candidate := self._by_model.get(call.model)) is None:
            if self.are_established or len(self._by_model) >= _MOST_MODELS:
                return
            candidate = self._by_model[call.model] = Candidate(
                "forward",
                "one outermost forward call",
                Certainty.FORWARD,
                self._candidates.here(),
                line,
                may_be_micro_batches=call.near_a_step,
            )
            self._candidates.add(candidate)
        if candidate.established:
            return
        if self._is_forced or (call.model, call.site) in self._sites:
            self._candidates.establish(self._by_model.pop(call.model))
            self.finish()
            self._by_model[call.model] = candidate
        self._sites.add((call.model, call.site))

    def returned(self, model: Hashable) -> None:
        if model in self._by_model:
            self._candidates.end_step(self._by_model[model], self._candidates.here())

    def finish(self) -> None:
        for each in self._by_model.values():
            self._candidates.finish(each)
        self._by_model.clear()
        self._sites.clear()
