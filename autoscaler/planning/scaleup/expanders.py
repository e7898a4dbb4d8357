"""Expanders score the groups that could grow. In a chain, each expander breaks the ties of the one before."""

import random
import re
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import re2
import yaml

from autoscaler.model.nodes import capacity_with_gpus
from autoscaler.model.units import GPU_RESOURCES, gpu_count
from autoscaler.planning.scaleup.fit_matrix import FitMatrix, Flags, Numbers
from autoscaler.syntax import yaml_node

CHEAPEST = "cheapest"
Ranking = tuple[tuple[int, tuple[Any, ...]], ...]
"""Priorities with their compiled patterns, highest first."""

_LONGEST_RANKING = 100_000
_MOST_PATTERNS = 2000


class OptionEstimates:
    """What each expansion option would add and serve if its group alone grew. Estimated on first use."""

    def __init__(self, matrix: FitMatrix, estimate: Callable[[], tuple[Numbers, Numbers]], ranking: Ranking) -> None:
        self.matrix, self.ranking = matrix, ranking
        self._estimate = estimate

    @cached_property
    def _estimates(self) -> tuple[Numbers, Numbers]:
        return self._estimate()

    @property
    def nodes(self) -> Numbers:
        return self._estimates[0]

    @property
    def served(self) -> Numbers:
        """The number of pods served, by pod group (rows) and expansion option (columns)."""
        return self._estimates[1]

    @property
    def worth(self) -> Numbers:
        return np.maximum(self.matrix.sizes @ self.served, 1e-9)


def narrow(options: OptionEstimates, chain: Sequence[str], rng: random.Random, among: Flags | None = None) -> Flags:
    """Flags the options that the chain of expanders ranks best. The lowest score wins."""
    kept = np.ones(len(options.matrix.options), np.bool_) if among is None else among
    for name in dict.fromkeys(chain):
        if kept.sum() > 1:
            scores = np.array([rng.random() for _ in kept]) if name == "random" else _SCORES[name](options)
            best = scores[kept].min()
            tolerance = 1e-9 * abs(best) if np.isfinite(best) else 0.0
            kept = kept & (scores <= best + tolerance)
    return kept


@lru_cache(maxsize=2)
def parse_ranking(text: str) -> Ranking:
    """Parse the `priorities` text of the priority expander's ConfigMap. Raises ValueError if it is invalid."""
    if len(text) > _LONGEST_RANKING:
        raise ValueError(f"it is longer than {_LONGEST_RANKING} characters")
    # YAML nodes, unlike loaded values, keep their line numbers and both entries of a repeated priority.
    listed = yaml_node(text)
    if not isinstance(listed, yaml.MappingNode) or not listed.value:
        raise ValueError("`priorities` must map integers to lists of patterns")
    if sum(len(value.value) for _, value in listed.value if isinstance(value, yaml.SequenceNode)) > _MOST_PATTERNS:
        raise ValueError(f"it has more than {_MOST_PATTERNS} patterns")
    return tuple(sorted((_entry(*pair) for pair in listed.value), key=lambda entry: -entry[0]))


def _entry(key: yaml.Node, patterns: yaml.Node) -> tuple[int, tuple[Any, ...]]:
    line = f"line {key.start_mark.line + 1}"
    if not isinstance(key, yaml.ScalarNode) or not re.fullmatch(r"[+-]?[0-9]{1,19}", key.value):
        raise ValueError(f"{line}: a priority must be an integer")
    if not isinstance(patterns, yaml.SequenceNode) or not all(isinstance(n, yaml.ScalarNode) for n in patterns.value):
        raise ValueError(f"{line}: priority {key.value} must have a list of patterns")
    return int(key.value), tuple(map(_compile, patterns.value))


def _compile(pattern: yaml.ScalarNode) -> Any:
    quiet = re2.Options()
    quiet.log_errors = False
    try:
        return re2.compile(pattern.value, quiet)
    except (re2.error, UnicodeError) as error:
        line = pattern.start_mark.line + 1
        raise ValueError(f"line {line}: {pattern.value[:100]!r} is not an RE2 pattern") from error


def _cost(options: OptionEstimates) -> Numbers:
    return np.where(options.nodes > 0, options.nodes * options.matrix.prices / options.worth, np.inf)


def _price(options: OptionEstimates) -> Numbers:
    return np.where([option.state.price_is_estimate for option in options.matrix.options], np.inf, _cost(options))


def _waste(options: OptionEstimates) -> Numbers:
    """The idle shares of CPU, memory and GPUs, added up."""
    matrix = options.matrix
    requested = options.served.T @ matrix.need
    gpus = [index for index, name in enumerate(matrix.resources) if name in GPU_RESOURCES]
    claimed = options.served.T @ np.array([one.devices.least_devices for one in matrix.pod_groups])
    used = np.column_stack((requested[:, :2], requested[:, gpus].sum(axis=1) + claimed))
    capacities = (capacity_with_gpus(option.template) for option in matrix.options)
    each = np.array([[*(one.get(name, 0) for name in matrix.resources[:2]), gpu_count(one)] for one in capacities])
    bought = each * options.nodes[:, None]
    return np.where(options.nodes > 0, ((bought - used) / np.maximum(bought, 1)).sum(axis=1), np.inf)


def _priority(options: OptionEstimates) -> Numbers:
    return np.array([rank_of(options.ranking, option.state.id) for option in options.matrix.options])


@lru_cache(maxsize=4096)
def rank_of(ranking: Ranking, group: str) -> float:
    return next((-priority for priority, patterns in ranking if any(one.search(group) for one in patterns)), np.inf)


_SCORES: dict[str, Callable[[OptionEstimates], Numbers]] = {
    CHEAPEST: _cost,
    "price": _price,
    "least-waste": _waste,
    "least-nodes": lambda options: np.where(options.nodes > 0, options.nodes, np.inf),
    "most-pods": lambda options: -options.served.sum(axis=0),
    "priority": _priority,
}
