"""The `cheapest` expander's search for a mix of groups.

The scheduler does not follow our plan. It takes pods in the order of its queue, and gives each the emptiest of the
nodes that are there by then. So a mix is judged by its expected bill: its own price, and the price of the pods that
the scheduler would then leave over. Many mixes are played through at once, as the rows of one matrix.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from autoscaler.planning.market import Market, Numbers

Counts = NDArray[np.int64]

MOST_GROUPS = 12
MOST_PODS = 400
MOST_NODES = 40
"""A larger job is solved on a sample, and the answer is scaled up."""
MIXES_PER_MOVE = 120
TOP_UP_MARKUP = 1.1
"""A second purchase makes pods wait, and is small, so it packs worse."""
SLACK = 0.97
"""Of a scaled answer, this much is bought. The rest is then a small job, and is solved exactly."""


@dataclass
class Steps:
    """The budget of all searches in one plan. A step is one pod tried on one node."""

    left: int = 40_000_000

    def spend(self, steps: int) -> None:
        self.left = max(0, self.left - steps)


def cheapest_mix(market: Market, most_nodes: int, steps: Steps) -> list[int]:
    """How many nodes of each offer to add. All zero if the offers cannot hold the pods."""
    chosen = _shortlist(market)
    rows = np.flatnonzero(market.fits[:, chosen].any(axis=1))
    short = Market(
        [market.demands[row] for row in rows.tolist()],
        [market.offers[column] for column in chosen],
        market.fits[rows][:, chosen],
        market.headroom[chosen],
    )
    counts = np.zeros(len(market.offers), np.int64)
    if len(rows):
        counts[chosen] = _Search(short, most_nodes, steps).run()
    return [int(count) for count in counts]


def _shortlist(market: Market) -> list[int]:
    """The groups that are the best buy for the most pods, or for all of them together. Twins count once."""
    distinct = np.column_stack((market.room, market.prices, market.fits.T))
    order = np.argsort(-market.headroom, kind="stable")
    columns = np.sort(order[np.unique(distinct[order], axis=0, return_index=True)[1]])
    if len(columns) > MOST_GROUPS:
        alone = np.where(market.fits, market.prices / market.per_node, np.inf)[:, columns]
        favoured = np.bincount(alone.argmin(axis=1), market.counts * market.sizes, len(columns))
        worth = np.maximum((market.counts * market.sizes) @ market.fits, 1e-9)
        together = np.argsort((market.rough_node_counts() * market.prices / worth)[columns], kind="stable")
        best = [*np.argsort(-favoured, kind="stable")[: min(MOST_GROUPS // 2, np.count_nonzero(favoured))], *together]
        columns = np.sort(columns[list(dict.fromkeys(best))[:MOST_GROUPS]])
    return [int(column) for column in columns]


class _Search:
    def __init__(self, market: Market, most_nodes: int, steps: Steps) -> None:
        self._market, self._steps = market, steps
        alone = np.where(market.fits, market.prices / market.per_node, np.inf)
        self._pod_price: Numbers = alone.min(axis=1)
        self._node_price: Numbers = np.where(market.fits, market.prices, np.inf).min(axis=1)
        # Of offers that are equally good for a class, the largest is its favourite.
        self._favourite = (alone <= 1.1 * self._pod_price[:, None]).argmax(axis=1)
        self._share = 1 / market.per_node[np.arange(len(alone)), self._favourite]
        queue = _queue_order(market)
        self._scale = max(1.0, len(queue) / MOST_PODS, market.counts @ self._share / MOST_NODES)
        self._queue = queue[np.linspace(0, len(queue) - 1, math.ceil(len(queue) / self._scale)).round().astype(int)]
        self._counts = np.bincount(self._queue, minlength=len(alone))
        self._volume: Numbers = self._counts @ market.need
        self._headroom = np.ceil(market.headroom / self._scale)
        self._most_nodes = min(3 * MOST_NODES, math.ceil(most_nodes / self._scale), len(self._queue))
        self._size = np.array(
            [[one.probe.allocatable.get(name, 1) for name in market.resources[:2]] for one in market.offers], np.float32
        )
        self._tried: set[bytes] = set()

    def run(self) -> Counts:
        best, bill = np.zeros(len(self._market.offers), np.int64), math.inf
        mixes = self._worth_trying(self._starts(), bill)
        while len(mixes) and self._steps.left:
            bills = self._bills(mixes)
            if bills.min() >= bill * (1 - 1e-6):
                break
            best, bill = mixes[bills.argmin()], bills.min()
            mixes = self._worth_trying(self._neighbours(best), bill)
        if self._scale == 1 or not best.any():
            return best
        fullness = (self._volume / np.maximum(best @ self._market.room, 1)).max()
        scaled: Counts = np.floor(best * self._scale * fullness * SLACK).astype(np.int64)
        return scaled

    def _starts(self) -> Counts:
        """Each class on its favourite, and each offer alone or in even company with another."""
        room = self._market.room
        size = len(room)
        apart = np.ceil(np.bincount(self._favourite, self._counts * self._share, size))
        unit = np.eye(size)
        blends = np.array([unit[one] + unit[other] for one in range(size) for other in range(one, size)])
        needed = (self._volume / np.maximum(blends @ room, 1)).max(axis=1, keepdims=True)
        alone = np.ceil((self._counts / self._market.per_node.T).sum(axis=1))
        starts = np.vstack((apart, np.ceil(blends * needed), np.ceil(blends * needed * 1.08), unit * alone))
        return np.array(starts.clip(max=1e9), np.int64)

    def _neighbours(self, mix: Counts) -> Counts:
        """Up to two nodes of one offer go. Whatever would make up for them, a little more or less, comes."""
        room, unit = self._market.room, np.eye(len(mix), dtype=np.int64)
        bases = [
            mix,
            *(mix - count * unit[one] for one in np.flatnonzero(mix) for count in (1, 2) if mix[one] >= count),
        ]
        found = list(bases)
        for base in bases:
            lacking = np.maximum(self._volume - base @ room, 0)
            needed = np.minimum(np.ceil((lacking / np.maximum(room, 1)).max(axis=1)), 1e9).astype(np.int64)
            for extra in (0, 1):
                found.extend(base + unit * (needed + extra))
        return np.array(found)

    def _worth_trying(self, mixes: Counts, bill: float) -> Counts:
        market = self._market
        prices = mixes @ market.prices
        possible = (
            (prices < bill)
            & (mixes <= self._headroom).all(axis=1)
            & (mixes.sum(axis=1) <= self._most_nodes)
            & (mixes @ market.room >= self._volume).all(axis=1)
            & (mixes @ (market.fits * market.per_node).T >= self._counts).all(axis=1)
        )
        fresh: list[int] = []
        for index in sorted(np.flatnonzero(possible).tolist(), key=lambda index: (prices[index], mixes[index].sum())):
            if len(fresh) < MIXES_PER_MOVE and (key := mixes[index].tobytes()) not in self._tried:
                self._tried.add(key)
                fresh.append(index)
        return mixes[fresh]

    def _bills(self, mixes: Counts) -> Numbers:
        left = self._left_over(mixes)
        whole_node = (self._node_price * (left > 0)).max(axis=2)
        top_up = np.maximum(left @ self._pod_price + whole_node / 2, whole_node)
        bills: Numbers = mixes @ self._market.prices + TOP_UP_MARKUP * top_up.mean(axis=0)
        return bills

    def _left_over(self, mixes: Counts) -> Numbers:
        """By way of arriving, mix and class. Nodes arrive all together, or one by one from either end of the mix."""
        market, width = self._market, int(mixes.sum(axis=1).max())
        kinds = np.full((len(mixes), width), -1)
        for row, mix in zip(kinds, mixes, strict=True):
            row[: mix.sum()] = np.repeat(np.arange(len(mix)), mix)
        kinds = np.vstack((kinds, kinds, kinds[:, ::-1]))
        together, rows = len(mixes), np.arange(len(kinds))
        scarce = [0, 1, *(index for index in range(2, len(market.resources)) if self._can_run_out(index))]
        free = [np.where(kinds < 0, -1, market.room[kinds, index]) for index in scarce]
        size = [self._size[kinds[:together], index] for index in (0, 1)]
        left = np.zeros((len(kinds), len(market.demands)))
        last, suits = -1, kinds >= 0
        for demand in self._queue.tolist():
            need = market.need[demand, scarce]
            if demand != last:
                last, suits = demand, market.fits[demand][kinds]
            fits = suits.copy()
            for column, amount in zip(free, need, strict=True):
                fits &= column >= amount
            chosen = fits.argmax(axis=1)
            # The default scores, least allocated and balanced allocation, add up to the smaller free share.
            score = np.minimum((free[0][:together] - need[0]) / size[0], (free[1][:together] - need[1]) / size[1])
            chosen[:together] = np.where(fits[:together], score, -1).argmax(axis=1)
            placed = fits[rows, chosen]
            for column, amount in zip(free, need, strict=True):
                column[rows, chosen] -= amount * placed
            left[:, demand] += ~placed
        self._steps.spend(len(self._queue) * (kinds.size + 5000))
        return left.reshape(-1, len(mixes), len(market.demands))

    def _can_run_out(self, resource: int) -> bool:
        market = self._market
        return bool(
            (market.per_node * (market.fits * market.need[:, [resource]]) * 1.5 > market.room[:, resource]).any()
        )


def _queue_order(market: Market) -> Counts:
    """The class of each pod, in the order in which the scheduler takes them."""
    entries = sorted(
        (-(pod.shape.priority or 0), pod.created, pod.name, index)
        for index, demand in enumerate(market.demands)
        for pod in demand.pods
    )
    return np.array([entry[-1] for entry in entries], np.int64)
