"""A mixture of sampling programs. A row is sampled from one component, and weighted by the whole mixture's density."""

from collections.abc import Sequence

import numpy as np

from bayesmill.inference.sampling.assembler import ProgramBuilder
from bayesmill.inference.sampling.program import EMPTY_ARRAY, NO_CODES, NO_CONTEXT, CodeBuffer, SamplingProgram
from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode, Variable


class MixtureProgram:
    """Has the methods of a `SamplingProgram`. All components are for the same `ConditionedNetwork`."""

    def __init__(self, components: Sequence[SamplingProgram], mixture_weights: np.ndarray) -> None:
        self.components, self._mixture_weights = components, mixture_weights
        self.allocate_codes = components[0].allocate_codes
        self.steps = np.concatenate([component.steps for component in components])
        # The name "proposal" selects the random stream.
        selector = TableNode(Variable("proposal", tuple(map(str, range(len(components))))), (), mixture_weights)
        builder = ProgramBuilder(Network((selector,)))
        builder.draw_node(selector)
        self._selector = builder.build_program()

    def draw_rows(
        self,
        key: np.uint64,
        counters: np.ndarray,
        context: np.ndarray = NO_CONTEXT,
        codes: CodeBuffer = NO_CODES,
        offset: int = 0,
        log_weights: np.ndarray = EMPTY_ARRAY,
    ) -> None:
        if len(self.components) == 1:
            self.components[0].draw_rows(key, counters, context, codes, offset, log_weights)
            return
        selections = self._selector.allocate_codes(len(counters))
        # A different key, so that the selector shares no random numbers with a variable of the same name.
        self._selector.draw_rows(key ^ np.uint64(1), counters, codes=selections)
        for index, component in enumerate(self.components):
            members = np.flatnonzero(selections.narrow[0] == index)
            rows, profiles = self.allocate_codes(len(members)), context[:, members] if len(context) else context
            log_w = component.compute_log_weights(key, counters[members], profiles, rows)
            if len(codes):
                codes.put_rows(offset + members, rows)
            if len(log_weights):
                by_component = [log_w if q is component else q.reweight_rows(rows, profiles) for q in self.components]
                log_weights[offset + members] = self._combine_log_weights(by_component)

    def compute_log_weights(
        self, key: np.uint64, counters: np.ndarray, context: np.ndarray = NO_CONTEXT, codes: CodeBuffer = NO_CODES
    ) -> np.ndarray:
        log_weights = np.empty(len(counters))
        self.draw_rows(key, counters, context, codes, log_weights=log_weights)
        return log_weights

    def reweight_rows(self, codes: CodeBuffer, context: np.ndarray) -> np.ndarray:
        return self._combine_log_weights([component.reweight_rows(codes, context) for component in self.components])

    def _combine_log_weights(self, by_component: Sequence[np.ndarray]) -> np.ndarray:
        """Return log(p / Σ mixture_weights · q), given log(p / q) for each component q."""
        return -np.logaddexp.reduce(np.log(self._mixture_weights)[:, None] - np.array(by_component))
