"""The cheapest set of nodes that holds some pods: bin packing with several kinds of bin, by column generation.

A pattern is one node's load: how many pods of each class it holds. A linear program picks how many nodes of each
pattern to buy. Its dual values say what each pod is worth, and a greedy search then looks for patterns that are worth
more than their node costs. When it finds none, whole nodes are fixed, and the rest is solved again.
That rounding can waste most of a node, which matters in a small purchase. If it did, and few patterns were found, an
integer program chooses again among them all.

This module knows only numbers. Its budget counts steps, not seconds, so a problem always gets the same answer.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Indexes = NDArray[np.intp]

FIRST_ROUNDS, LATER_ROUNDS = 40, 4
"""Rounds of looking for patterns: before any node is fixed, and after each time that some were."""
SEARCHES_PER_KIND = 12
WIDE_GAP = 0.03
"""The integer program is tried if whole nodes cost this share more than fractions of nodes would."""
FEW_PATTERNS = 100
"""With more patterns, pods fill each other's gaps. The integer program then gains little, and can take seconds."""
_MOST_BRANCHES = 20
_MOST_NOISE = 0.2
"""The searches for one kind of node differ in how far their idea of each pod's worth is randomly off."""
_SHARE_PER_STEP = 0.4
"""A search adds this share of as many pods as would fit, which leaves room for other classes to fill the gaps."""
_STEPS_PER_CALL = 20_000
"""What a step of the search, or a solve, costs however small the problem is."""


@dataclass(frozen=True)
class PackingProblem:
    """Classes of pods against kinds of node. Resources are the last axis."""

    need: Numbers
    """By class: what one pod requests."""
    counts: Numbers
    room: Numbers
    """By kind of node."""
    prices: Numbers
    available: Numbers
    """How many nodes of each kind there can be."""
    most_per_node: Numbers
    """By class and kind. Zero where the pods may not run."""
    penalties: Numbers
    """By class: the cost of leaving one pod out."""
    least_gain: float = 0.001
    """A new pattern has to be worth this share more than its node's price."""
    spare: float = 0.0
    """The search ends once no more than this share of the pods is unplaced."""


@dataclass(frozen=True)
class Pattern:
    kind: int
    pods: Indexes
    """By class."""
    nodes: int
    """How many nodes have this load."""


@dataclass
class StepBudget:
    """For all the searches of one estimate. A step weighs one class of pods for one node."""

    left: int = 60_000_000
    integer_programs: int = 3


def pack_cheaply(problem: PackingProblem, budget: StepBudget) -> list[Pattern]:
    """Holds as many of the pods as the available nodes allow. If the budget runs out, some may be left over."""
    program = _Program(problem, budget)
    patterns: list[Pattern] = []
    nodes = program.solve(FIRST_ROUNDS)
    fractional_cost = program.cost
    while nodes.max(initial=0) > 1e-6:
        whole = np.floor(nodes + 1e-6)
        if not whole.any():
            whole[nodes.argmax()] = 1
        patterns += program.fix(whole)
        if budget.left <= 0 or program.unplaced.sum() <= problem.spare * problem.counts.sum():
            break
        nodes = program.solve(LATER_ROUNDS)

    may_branch = len(program.found) <= FEW_PATTERNS and budget.left > 0 and budget.integer_programs > 0
    if may_branch and patterns and _cost(problem, patterns) > fractional_cost * (1 + WIDE_GAP):
        return min(patterns, program.solve_in_whole_nodes(), key=lambda some: _cost(problem, some))
    return patterns


def _cost(problem: PackingProblem, patterns: list[Pattern]) -> float:
    """The nodes' prices, and the penalties for the pods that they leave out."""
    left_out = problem.counts - sum(one.nodes * one.pods for one in patterns)
    return float(sum(one.nodes * problem.prices[one.kind] for one in patterns) + left_out @ problem.penalties)


class _Program:
    """The linear program. It has a row for each class of pods, then one for each kind of node.

    Its first columns leave one pod of each class out, at a penalty. Each further column is a pattern.
    """

    def __init__(self, problem: PackingProblem, budget: StepBudget) -> None:
        # Here and not at the top: it takes 15 MiB, which a cluster with no choice of groups never needs.
        import highspy

        self._problem, self._budget, self._chance = problem, budget, np.random.default_rng(0)
        self.unplaced, self._available = problem.counts.copy(), problem.available.copy()
        self._classes = len(problem.counts)
        self._kinds: Indexes = np.zeros(0, np.intp)
        self._patterns: Numbers = np.zeros((0, self._classes))
        self._known: set[tuple[int, bytes]] = set()
        self.found: dict[tuple[int, bytes], Numbers] = {}
        """Every pattern so far, also those that have since been cut down. The key begins with its kind of node."""
        self._highs = highspy.Highs()  # type: ignore[no-untyped-call]
        primal_simplex = 4  # It goes on from the last solution when columns are added.
        options: dict[str, int | str] = {
            "output_flag": False,
            "presolve": "off",
            "threads": 1,
            "simplex_strategy": primal_simplex,
            "mip_max_nodes": _MOST_BRANCHES,
            # These heuristics take longer than the search itself does on so small a problem.
            "mip_heuristic_run_feasibility_jump": False,
            "mip_heuristic_run_rens": False,
            "mip_heuristic_run_rins": False,
            "mip_heuristic_run_root_reduced_cost": False,
        }
        for name, value in options.items():
            self._highs.setOptionValue(name, value)

    def solve(self, rounds: int) -> Numbers:
        """How many nodes of each pattern hold the unplaced pods most cheaply. They need not be whole nodes."""
        self._start_over()
        self._highs.run()
        for _ in range(rounds):
            duals = np.array(self._highs.getSolution().row_dual)
            worth, prices = duals[: self._classes].clip(min=0), self._problem.prices - duals[self._classes :]
            kinds, patterns = self._search(worth)
            better = patterns @ worth > prices[kinds] * (1 + self._problem.least_gain) + 1e-9
            if not self._add_patterns(kinds[better], patterns[better]):
                break
            self._highs.run()
            if self._budget.left <= 0:
                break
        return self._nodes

    @property
    def _nodes(self) -> Numbers:
        return np.array(self._highs.getSolution().col_value)[self._classes :]

    @property
    def cost(self) -> float:
        return float(self._highs.getObjectiveValue())

    def solve_in_whole_nodes(self) -> list[Pattern]:
        """Starts again with all the pods, and buys the best nodes that a short branch-and-bound search finds."""
        self.unplaced, self._available = self._problem.counts.copy(), self._problem.available.copy()
        self._kinds, self._patterns = np.array([kind for kind, _ in self.found]), np.array([*self.found.values()])
        self._start_over()
        columns = self._classes + np.arange(len(self._kinds), dtype=np.int32)
        self._highs.changeColsIntegrality(len(columns), columns, np.ones(len(columns), np.uint8))
        self._highs.run()
        self._budget.integer_programs -= 1
        return self.fix(np.floor(self._nodes + 1e-6)) if self._highs.getSolution().value_valid else []

    def fix(self, nodes: Numbers) -> list[Pattern]:
        """Buy so many whole nodes of each pattern."""
        return [one for column in np.flatnonzero(nodes).tolist() for one in self._fix(column, int(nodes[column]))]

    def _fix(self, column: int, nodes: int) -> list[Pattern]:
        """The last nodes carry less if the pattern's pods run out."""
        kind, fixed = int(self._kinds[column]), []
        while nodes and (pods := np.minimum(self._patterns[column], self.unplaced)).any():
            alike = int(min(nodes, (self.unplaced[pods > 0] // pods[pods > 0]).min()))
            fixed.append(Pattern(kind, pods.astype(np.intp), alike))
            self.unplaced -= alike * pods
            self._available[kind] -= alike
            nodes -= alike
        return fixed

    def _start_over(self) -> None:
        """Build the program for the pods that are still unplaced, with the known patterns cut down to them."""
        problem, kinds = self._problem, len(self._available)
        self._highs.clearModel()
        least = np.concatenate((self.unplaced, np.zeros(kinds)))
        most = np.concatenate((np.full(self._classes, np.inf), self._available))
        no_entries = np.zeros(0, np.int32)
        self._highs.addRows(len(least), least, most, 0, no_entries, no_entries, np.zeros(0))
        self._add_columns(problem.penalties, np.eye(self._classes, len(least)))

        known = self._kinds, np.minimum(self._patterns, self.unplaced)
        self._kinds, self._patterns, self._known = self._kinds[:0], self._patterns[:0], set()
        self._add_patterns(*known)
        self._add_patterns(*self._single_class_patterns())
        self._budget.left -= self._patterns.size + _STEPS_PER_CALL

    def _single_class_patterns(self) -> tuple[Indexes, Numbers]:
        """Each class alone, on the three kinds of node where a pod then costs least."""
        most = np.minimum(self._problem.most_per_node, self.unplaced[:, None]) * (self._available > 0)
        pod_prices = np.where(most > 0, (self._problem.prices + 1e-9) / np.maximum(most, 1), np.inf)
        cheapest = np.argsort(pod_prices, axis=1, kind="stable")[:, :3]
        classes, kinds = np.repeat(np.arange(self._classes), cheapest.shape[1]), cheapest.ravel()
        return kinds, np.eye(self._classes)[classes] * most[classes, kinds][:, None]

    def _add_patterns(self, kinds: Indexes, patterns: Numbers) -> bool:
        """Returns whether any was new."""
        new = []
        for position, (kind, pattern) in enumerate(zip(kinds.tolist(), patterns, strict=True)):
            key = kind, pattern.tobytes()
            if key not in self._known and self._available[kind] > 0 and pattern.any():
                self._known.add(key)
                self.found[key] = pattern
                new.append(position)
        if new:
            kinds, patterns = kinds[new], patterns[new]
            self._kinds, self._patterns = np.append(self._kinds, kinds), np.vstack((self._patterns, patterns))
            self._add_columns(self._problem.prices[kinds], np.hstack((patterns, np.eye(len(self._available))[kinds])))
        return bool(new)

    def _add_columns(self, costs: Numbers, entries: Numbers) -> None:
        count = len(costs)
        columns, rows = np.nonzero(entries)
        starts = np.searchsorted(columns, np.arange(count)).astype(np.int32)
        bounds = np.zeros(count), np.full(count, np.inf)
        self._highs.addCols(count, costs, *bounds, len(rows), starts, rows.astype(np.int32), entries[columns, rows])

    def _search(self, worth: Numbers) -> tuple[Indexes, Numbers]:
        """Fill many nodes side by side, each step with the class that is worth most for the room that it takes."""
        problem = self._problem
        classes = np.flatnonzero((self.unplaced > 0) & (worth > 0))
        kinds = np.repeat(np.flatnonzero(self._available > 0), SEARCHES_PER_KIND)
        patterns = np.zeros((len(kinds), self._classes))
        need, free = problem.need[classes], problem.room[kinds]
        allowed = np.minimum(problem.most_per_node[classes].T[kinds], self.unplaced[classes])
        noise = np.resize(np.linspace(0, _MOST_NOISE, SEARCHES_PER_KIND), len(kinds))
        liking = worth[classes] * np.exp(self._chance.normal(size=allowed.shape) * noise[:, None])
        nodes = np.arange(len(kinds) if len(classes) else 0)
        while len(nodes):
            self._budget.left -= len(nodes) * len(classes) + _STEPS_PER_CALL
            room, fitting = free[nodes], allowed[nodes]
            for resource, amounts in enumerate(need.T):
                # A class that does not request the resource gets infinity or NaN here, and `fmin` passes over both.
                with np.errstate(divide="ignore", invalid="ignore"):
                    np.fmin(fitting, room[:, [resource]] / amounts, out=fitting)
            # A pod's size is measured against what is still free, so a scarce resource weighs most.
            sizes = np.sqrt(room.clip(min=1e-9) ** -2 @ (need * need).T)
            best = np.where(fitting >= 1, liking[nodes] / sizes, 0).argmax(axis=1)
            most = np.floor(fitting[np.arange(len(nodes)), best])
            nodes, best, added = nodes[most >= 1], best[most >= 1], np.ceil(most[most >= 1] * _SHARE_PER_STEP)
            patterns[nodes, classes[best]] += added
            allowed[nodes, best] -= added
            # A class loses some appeal each time, or loads with a few pods of several classes would never be tried.
            liking[nodes, best] *= np.exp(-np.abs(self._chance.normal(size=len(nodes))) * noise[nodes])
            free[nodes] -= added[:, None] * need[best]
        return kinds, patterns
