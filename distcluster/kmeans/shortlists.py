"""Lloyd's algorithm for many centres, with each row choosing among only a few of them.

One pass finds each row's shortlist. An iteration then costs no more than one with a dozen centres
would. It only prepares a start: the exact algorithm always has the last word.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from distcluster.arrays import Array
from distcluster.base.em import Data
from distcluster.engine.memory import Memo
from distcluster.engine.runtime import Runtime
from distcluster.kmeans.kernels.centers import Centers, ClusterSums
from distcluster.kmeans.lloyd import Far, Lloyd
from distcluster.storage.rows import Rows

LENGTH = 8  # A row seldom moves beyond its nearest few centres in one round.


@dataclass(frozen=True)
class Shortlisted(Lloyd):
    lists: Rows = field(kw_only=True)
    """(n, c) the centres that each row may take."""

    def assign(
        self, memo: Memo, block: Array, weights: Array | None = None
    ) -> tuple[Array, ClusterSums]:
        assert memo.place
        return self.centers.tally_among(block, weights, self.lists.block(memo.place))

    def farthest(self, runtime: Runtime, data: Data, count: int) -> Far:
        return []  # A centre that moved far would be on the wrong rows' lists.


def shortlists(runtime: Runtime, rows: Rows, points: Array, length: int = LENGTH) -> Rows:
    """Deal the points (k, d) out into `length` hands, and give each row its nearest in each.

    That costs no more than finding the nearest of all. The next nearest is on the list too, unless
    it is in the same hand, as points that follow one another never are.
    """
    hands = [Centers(points[first::length]) for first in range(length)]
    lists = runtime.allocate(rows.grid, (length,), np.int32)
    runtime.run("shortlists", partial(_shortlist, hands), rows, into=[lists])
    return lists


def _shortlist(hands: list[Centers], block: Array) -> Array:
    places = np.column_stack([hand.nearest(block)[0] for hand in hands])
    return places * len(hands) + np.arange(len(hands))
