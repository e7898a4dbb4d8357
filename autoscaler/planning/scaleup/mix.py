"""The `cheapest` expander's search for a mix of groups, by the bill that each mix is expected to lead to."""

import math
from dataclasses import dataclass

import numpy as np

from autoscaler.planning.scaleup.fit_matrix import FitMatrix, Flags, Numbers
from autoscaler.planning.scaleup.scheduler_forecast import Counts, SchedulerForecast, queue_order

MOST_GROUPS = 12
MOST_PODS = 400
MOST_NODES = 40
"""A larger job is solved on a sample, and the answer is scaled up."""
MIXES_PER_MOVE = 60
FINALISTS = 10
FUTURES_PER_MOVE, FUTURES_IN_FINAL = 16, 48
TOP_UP_MARKUP = 1.05
"""A second purchase makes pods wait, and is small, so it packs worse."""
SLACK = 0.97
"""Of a scaled answer, this much is bought. The rest is then a small job, and is solved exactly."""


@dataclass
class Steps:
    """The budget of all searches in one plan. A step is one pod tried on one node."""

    left: int = 60_000_000

    def spend(self, steps: int) -> None:
        self.left = max(0, self.left - steps)


def cheapest_mix(matrix: FitMatrix, most_nodes: int, steps: Steps) -> list[int]:
    """How many nodes of each offer to add. All zero if the offers cannot hold the pods."""
    chosen = _shortlist(matrix)
    rows = np.flatnonzero(matrix.fits[:, chosen].any(axis=1))
    short = FitMatrix(
        [matrix.pod_groups[row] for row in rows.tolist()],
        [matrix.options[column] for column in chosen],
        matrix.fits[rows][:, chosen],
        matrix.headroom[chosen],
    )
    counts = np.zeros(len(matrix.options), np.int64)
    if len(rows):
        counts[chosen] = _Search(short, most_nodes, steps).run()
    return [int(count) for count in counts]


def _shortlist(matrix: FitMatrix) -> list[int]:
    """The groups that are the best buy for the most pods, or for all of them together. Twins count once."""
    distinct = np.column_stack((matrix.room, matrix.prices, matrix.fits.T))
    order = np.argsort(-matrix.headroom, kind="stable")
    columns = np.sort(order[np.unique(distinct[order], axis=0, return_index=True)[1]])
    if len(columns) > MOST_GROUPS:
        alone = np.where(matrix.fits, matrix.prices / matrix.per_node, np.inf)[:, columns]
        favoured = np.bincount(alone.argmin(axis=1), matrix.counts * matrix.sizes, len(columns))
        worth = np.maximum((matrix.counts * matrix.sizes) @ matrix.fits, 1e-9)
        together = np.argsort((matrix.rough_node_counts() * matrix.prices / worth)[columns], kind="stable")
        best = [*np.argsort(-favoured, kind="stable")[: min(MOST_GROUPS // 2, np.count_nonzero(favoured))], *together]
        columns = np.sort(columns[list(dict.fromkeys(best))[:MOST_GROUPS]])
    return [int(column) for column in columns]


class _Search:
    """Climbs from the best of some plain mixes, a few nodes at a time."""

    def __init__(self, matrix: FitMatrix, most_nodes: int, steps: Steps) -> None:
        self._matrix, self._steps = matrix, steps
        alone = np.where(matrix.fits, matrix.prices / matrix.per_node, np.inf)
        pod_price = alone.min(axis=1)
        self._good_buy: Flags = alone <= 1.1 * pod_price[:, None]
        # Of offers that are about equally good for a class, the largest is its favourite.
        self._favourite = self._good_buy.argmax(axis=1)
        self._share = 1 / matrix.per_node[np.arange(len(alone)), self._favourite]
        queue = queue_order(matrix)
        self._scale = max(1.0, len(queue) / MOST_PODS, matrix.counts @ self._share / MOST_NODES)
        queue = queue[np.linspace(0, len(queue) - 1, math.ceil(len(queue) / self._scale)).round().astype(int)]
        self._forecast = SchedulerForecast(matrix, queue)
        self._pod_price: Numbers = pod_price[queue]
        self._node_price: Numbers = np.where(matrix.fits, matrix.prices, np.inf).min(axis=1)[queue]
        self._counts = np.bincount(queue, minlength=len(alone))
        self._volume: Numbers = self._counts @ matrix.need
        self._headroom = np.ceil(matrix.headroom / self._scale)
        self._most_nodes = min(3 * MOST_NODES, math.ceil(most_nodes / self._scale), len(queue))
        self._tried: dict[tuple[int, ...], float] = {}

    def run(self) -> Counts:
        bill = math.inf
        mixes = self._worth_trying(self._starts(), bill)
        while len(mixes) and self._steps.left:
            bills = self._bills(mixes, FUTURES_PER_MOVE)
            self._tried.update(zip(map(tuple, mixes.tolist()), bills.tolist(), strict=True))
            if bills.min() >= bill * (1 - 1e-6):
                break
            bill = bills.min()
            leaders = [neighbours for mix in self._leaders(2) for neighbours in self._neighbours(mix)]
            mixes = self._worth_trying(np.array(leaders), bill)
        if not self._tried:
            return np.zeros(len(self._matrix.options), np.int64)
        # Among many mixes, one looks best by luck. The leaders are told apart on more futures.
        finalists = self._leaders(FINALISTS)
        contested = len(finalists) > 1 and self._steps.left
        best: Counts = finalists[self._bills(finalists, FUTURES_IN_FINAL).round(9).argmin() if contested else 0]
        return best if self._scale == 1 else self._scaled_up(best)

    def _scaled_up(self, mix: Counts) -> Counts:
        matrix = self._matrix
        fullness = (self._volume / np.maximum(mix @ matrix.room, 1)).max()
        # What the sample bought to round itself off is not worth multiplying.
        bulk = mix * (mix * matrix.prices >= matrix.prices[mix > 0].max())
        # An offer's last node may be there for one pod that has no other choice, and stand for only a few.
        deserved = matrix.counts @ (self._good_buy / matrix.per_node)
        nodes = np.clip(deserved, (bulk - 1) * self._scale * fullness, bulk * self._scale * fullness)
        return np.array(nodes * SLACK, np.int64)

    def _leaders(self, count: int) -> Counts:
        return np.array(sorted(self._tried, key=lambda mix: (round(self._tried[mix], 9), sum(mix)))[:count])

    def _starts(self) -> Counts:
        """Each class on its favourite, and each offer alone or in company with another."""
        room = self._matrix.room
        size, unit = len(room), np.eye(len(room))
        apart = np.ceil(np.bincount(self._favourite, self._counts * self._share, size))
        blends = np.array([parts * one + other for one in unit for other in unit for parts in (1, 4)])
        blends *= (self._volume / np.maximum(blends @ room, 1)).max(axis=1, keepdims=True)
        alone = np.ceil((self._counts / self._matrix.per_node.T).sum(axis=1))
        starts = np.vstack((apart, np.ceil(blends - 1e-9), np.ceil(blends * 1.08), unit * alone))
        return np.array(starts.clip(max=1e9), np.int64)

    def _neighbours(self, mix: Counts) -> list[Counts]:
        """Up to two nodes of one offer go. Whatever would make up for them comes, or one node more."""
        room, unit = self._matrix.room, np.eye(len(mix), dtype=np.int64)
        bases = [mix, *(mix - count * unit[one] for one in range(len(mix)) for count in (1, 2) if mix[one] >= count)]
        found = list(bases)
        for base in bases:
            lacking = np.maximum(self._volume - base @ room, 0)
            needed = np.minimum(np.ceil((lacking / np.maximum(room, 1)).max(axis=1)), 1e9).astype(np.int64)
            for extra in (0, 1):
                found.extend(base + unit * (needed + extra))
        return found

    def _worth_trying(self, mixes: Counts, bill: float) -> Counts:
        """Those that are new and could hold all the pods. The cheapest come first, and few nodes beat many."""
        matrix, mixes = self._matrix, np.unique(mixes, axis=0)
        prices, nodes = mixes @ matrix.prices, mixes.sum(axis=1)
        possible = (
            (prices <= bill)
            & (mixes <= self._headroom).all(axis=1)
            & (nodes <= self._most_nodes)
            & (mixes @ matrix.room >= self._volume).all(axis=1)
            & (mixes @ (matrix.fits * matrix.per_node).T >= self._counts).all(axis=1)
        )
        promise = prices * (1 + 0.1 * nodes / self._most_nodes)
        ranked = (index for index in np.argsort(promise, kind="stable") if possible[index])
        return mixes[[index for index in ranked if tuple(mixes[index]) not in self._tried][:MIXES_PER_MOVE]]

    def _bills(self, mixes: Counts, futures: int) -> Numbers:
        left, steps = self._forecast.left_over(mixes, futures)
        self._steps.spend(steps)
        whole_node = (self._node_price * left).max(axis=2)
        top_up = np.maximum(left @ self._pod_price + whole_node / 2, whole_node)
        bills: Numbers = mixes @ self._matrix.prices + TOP_UP_MARKUP * top_up.mean(axis=0)
        return bills
