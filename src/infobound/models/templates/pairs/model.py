"""Templates on the centred products of the samples that leak together."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from infobound.data.matrix import Matrix
from infobound.data.transforms import Transformed
from infobound.models.base import Model
from infobound.models.storage import entries
from infobound.models.templates.auto.model import AutoTemplates
from infobound.models.templates.pairs.scope import LEAST_ROWS, levels
from infobound.models.templates.pairs.search import ABSENT, Found, search, threshold
from infobound.models.templates.self_tuning import SelfTuning
from infobound.runtime.parallel import ordered_map
from infobound.runtime.progress import track
from infobound.statistics.blocks import block_means, by_loudness, gathered_means, spread_out, standardised
from infobound.statistics.class_sums.summation import class_moments
from infobound.statistics.class_sums.tasks import Wanted
from infobound.statistics.labelled import Labelled
from infobound.statistics.subsets import GROUPS, as_rows

LINEAR_WITHIN = (
    2  # Deviations of a product. With 1 or 2.5, added shares showed more, and Boolean ones as much.
)


class PairTemplates(SelfTuning, stored_as="PairTemplates"):
    """Masked leakage, with no knowledge of the masks.

    It searches the pairs of samples, and of means over blocks of 8, 64 and more, for a product that follows the
    label's weight. Among the loudest it also searches triples, and pairs that depend on the label in any way. Up to
    256 products that stand out from chance go to `AutoTemplates`. Without any it is the prior. `choices()` says
    how many it kept, and the length of the best one's blocks.

    >>> traces = ib.Simulation(bits=2, shares=2, snr=10, noise_samples=30).sample(3000)
    >>> ib.PairTemplates().fit(traces.x, traces.y).choices()
    {'pairs': 1, 'triples': 0, 'block': 1}
    """

    order = 3
    stored = Model.stored | entries("lengths_", "mean_", "scale_", "fitted_", pairs_="starts_")

    starts_: np.ndarray  # Terms x factors.
    lengths_: np.ndarray  # 0 for the third factor of a pair.
    mean_: np.ndarray
    scale_: np.ndarray
    fitted_: Model | None

    @classmethod
    def named(cls, name: str, seed: int) -> Self | None:
        return cls() if name == "pairs" else None

    @property
    def name(self) -> str:
        return "pairs"

    def learn_together(self, targets: Sequence[Labelled], folds: bool) -> list[list[Self]]:
        groups, members = targets[0].groups(), ~np.eye(GROUPS + 1, GROUPS, dtype=bool)[0 if folds else -1 :]
        found = _terms(targets, groups, members)
        blocks = _distinct(np.vstack([terms for each in found for terms in each]))[0]
        means = gathered_means(targets[0].x, blocks) if len(blocks) else targets[0].x

        def fits(job: tuple[Labelled, list[np.ndarray]]) -> list[Self]:
            each = zip(job[1], members, strict=True)
            return [self._on(job[0], terms, blocks, means, inside[groups]) for terms, inside in each]

        return list(ordered_map(fits, list(zip(targets, found, strict=True)), "Fitting pairs", local=True))

    def _on(
        self, traces: Labelled, terms: np.ndarray, blocks: np.ndarray, means: Matrix, rows: np.ndarray
    ) -> Self:
        """`terms` is terms x factors of blocks. They are among the `blocks` of which the `means` are given."""
        model = self.clone()
        model._begin(traces)
        model.starts_, model.lengths_ = terms[..., 0], terms[..., 1] - terms[..., 0]
        model.mean_, model.fitted_ = np.zeros(terms.shape[:2]), None
        if len(terms):
            used, places = _distinct(terms)
            columns = (used[:, None] == blocks).all(axis=2).argmax(axis=1)
            own = replace(traces, x=means.take_columns(columns), public=None).take(as_rows(rows))
            moments = class_moments(own, Wanted())
            model.mean_ = (moments.origin + moments.mean)[places]
            deviations = np.append(np.sqrt(moments.variances()), 1)[places]
            model.scale_ = 1 / np.maximum(LINEAR_WITHIN * deviations.prod(axis=1), 1e-300)
            products = Transformed(
                own.x, functools.partial(_products, places, model.mean_, model.scale_), len(terms)
            )
            model.fitted_ = AutoTemplates().learn(replace(own, x=products.gathered()))
        return model

    @property
    def _lengths(self) -> np.ndarray:
        return np.broadcast_to(getattr(self, "lengths_", 1), self.starts_.shape)  # Files may have none.

    def main_terms(self) -> np.ndarray:
        """Those that have as many factors as the best, and blocks as long."""
        if not len(self.starts_):
            return self.starts_
        best = self._lengths[0]
        return self.starts_[(self._lengths == best).all(axis=1)][:, best > 0, None] + np.arange(best[0])

    def choices(self) -> dict[str, Any]:
        triples = int(np.count_nonzero(self._lengths[:, 2:]))
        block = {"block": int(self._lengths[0, 0])} if len(self.starts_) else {}
        return {"pairs": len(self.starts_) - triples, "triples": triples} | block

    def logits(self, x: np.ndarray) -> np.ndarray:
        if self.fitted_ is None:
            return np.tile(np.log(self.prior_), (len(x), 1))
        blocks, places = _distinct(np.stack([self.starts_, self.starts_ + self._lengths], axis=2))
        means = block_means(Matrix(x).read(), blocks)
        return self.fitted_.logits(_products(places, self.mean_, getattr(self, "scale_", None), means))


def _distinct(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The blocks of these terms, and each factor's place among them."""
    starts, stops = terms[..., 0].astype(np.int64), terms[..., 1]
    keys = starts << 32 | stops
    distinct = np.unique(keys[stops > starts])
    places = np.where(stops > starts, distinct.searchsorted(keys), ABSENT)
    return np.column_stack(np.divmod(distinct, 1 << 32)), places


def _products(
    places: np.ndarray, mean: np.ndarray, scale: np.ndarray | None, means: np.ndarray
) -> np.ndarray:
    """Templates expect Gaussian noise, so the products' long tails are drawn in."""
    products = means.take(places[:, 0], axis=1) - mean[:, 0]
    for own, centre in zip(places.T[1:], mean.T[1:], strict=True):
        if (present := own != ABSENT).any():
            np.multiply(products, means.take(own, axis=1) - centre, out=products, where=present)
    return products if scale is None else np.arcsinh((products * scale).clip(-1e30, 1e30), dtype=np.float32)


def _terms(targets: Sequence[Labelled], groups: np.ndarray, members: np.ndarray) -> list[list[np.ndarray]]:
    """For each target and subset, terms x factors of blocks, best first."""
    if len(groups) < LEAST_ROWS:
        return [[np.empty((0, 3, 2), np.intp) for _ in members] for _ in targets]
    by_target = zip(*_searches(targets, groups, members), strict=True)
    return [
        [_without_echoes(Found.best(found).terms) for found in zip(*own, strict=True)] for own in by_target
    ]


def _without_echoes(terms: np.ndarray) -> np.ndarray:
    """A leak also shows in the longer blocks that hold it. Those add only noise where they do worse."""
    starts, stops = np.sort(terms, axis=1).transpose(2, 0, 1)
    holds = ((starts[:, None] <= starts) & (stops[:, None] >= stops)).all(axis=2)
    return terms[~np.tril(holds, -1).any(axis=1)]


def _searches(
    targets: Sequence[Labelled], groups: np.ndarray, members: np.ndarray
) -> Iterator[list[list[Found]]]:
    """For each level, target and subset, the terms of blocks. One read serves all blocks of several samples."""
    x = targets[0].x
    single, *longer = every = levels(*x.shape)
    for together in filter(None, ([single], longer)):
        some = spread_out(len(x), together[0].rows)
        kept = [by_loudness(x, level.length)[: level.kept] for level in together]
        starts = list(itertools.accumulate(map(len, kept)))[:-1]
        columns = np.split(standardised(x.take(some), np.vstack(kept)), starts, axis=1)
        searched = [traces.take(some) for traces in targets]
        for level, blocks, values in zip(together, kept, map(np.ascontiguousarray, columns), strict=True):
            least, blocks = threshold(level, len(every)), np.vstack([blocks, [0, 0]])  # The last is `ABSENT`.
            each = functools.partial(search, values, level, groups=groups[some], members=members, least=least)
            found = ordered_map(each, searched, local=True)
            yield [
                [subset._replace(terms=blocks[subset.terms]) for subset in subsets]
                for subsets in track(found, "Masked targets", len(targets))
            ]
