"""The correlation of every guess with every sample, after growing numbers of traces."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from infobound.data.counting import count_codes
from infobound.data.matrix import Matrix
from infobound.leakage.attacks.cpa.products import Products
from infobound.leakage.attacks.cpa.standardising import standardising
from infobound.leakage.attacks.cpa.walsh import early_peaks
from infobound.leakage.keys.hypotheses import Hypotheses, Term
from infobound.runtime.jit import jit_sums, larger, read_only
from infobound.runtime.parallel import ordered_map, spans
from infobound.statistics.class_sums.summation import ClassSums, strips_of, typical_row
from infobound.statistics.moments import Moments

PANEL_VALUES = 1 << 25  # Products held at once. Those that tasks return are a quarter of that.
TASK_OPERATIONS = 1 << 35
BLOCK_VALUES = 1 << 21
FEW_ROWS = 256
PRODUCT_STRIP = 1024  # Its sums stay in cache, and the threads get even shares.
PASS_GUESSES = 9000  # The guesses of the targets that share a pass.
SPLIT_ROWS, SPLIT_SAMPLES = 10_000, 256


@jit_sums
def _centre(sums: np.ndarray, counts: np.ndarray, origin: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """Move each cell's sums to another origin. Returns their total."""
    total = np.zeros(len(origin))
    for cell in range(len(sums)):
        source, target, count = sums[cell], centred[cell], float(counts[cell])
        for column in range(len(origin)):
            value = source[column] - count * origin[column]
            target[column] = value
            total[column] += value
    return total


@jit_sums
def _add_moments(table: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(table)):
        line, weight = table[row], float(weights[row])
        for column in range(len(line)):
            sums[0, column] += weight * line[column]
            sums[1, column] += weight * line[column] * line[column]


@jit_sums
def _scan(
    products: np.ndarray, predicted: np.ndarray, measured: np.ndarray, first: int, keep: bool,
    peaks: np.ndarray, places: np.ndarray, envelope: np.ndarray,
) -> None:  # fmt: skip
    """Raise each guess's peak and each sample's envelope. `keep` turns the products into correlations.

    `predicted` and `measured` are from `standardising`.
    """
    spare, means, scales = np.empty(products.shape[1], np.float32), measured[0], measured[1]
    for row in range(len(products)):
        source, mean, scale, top = products[row], predicted[0, row], predicted[1, row], np.float32(0)
        for column in range(len(spare)):
            spare[column] = (source[column] - mean * means[column]) * scale * scales[column]
            top = larger(top, abs(spare[column]))
        if keep:
            for column in range(len(spare)):
                source[column] = spare[column]
            for column in range(len(spare)):
                envelope[column] = larger(envelope[column], abs(spare[column]))
        if top > abs(peaks[row]):
            place = len(spare)
            for column in range(len(spare)):
                place = min(place, column if abs(spare[column]) == top else len(spare))
            peaks[row], places[row] = spare[place], first + place


class Attack:
    """One target's correlations.

    peaks: counts x guesses of the correlation of greatest size. Only the last count's need have their sign.
    places: at the last count, their samples.
    envelope: at the last count, each sample's greatest size among the guesses.
    strips: all its correlations, by the first sample of each strip, while they are held.
    bits: how many it regressed on, in the `regressed_samples`; or else 0.
    """

    bits = 0
    regressed_samples: np.ndarray

    def __init__(self, hypotheses: Hypotheses, stages: int, samples: int) -> None:
        self.hypotheses, self.guesses = hypotheses, hypotheses.aim.part.guesses
        self.cells = hypotheses.in_cells()
        self.peaks = np.zeros((stages, self.guesses), np.float32)
        self.places = np.zeros(self.guesses, np.int64)
        self.envelope = np.zeros(samples, np.float32)
        self.strips: dict[int, np.ndarray] = {}

    @property
    def best(self) -> int:
        return int(np.abs(self.peaks[-1]).argmax())


class _Panel:
    """The running sums of some samples, about an `origin` near them, for one attack."""

    def __init__(self, attack: Attack, terms: Sequence[Term], columns: slice, origin: np.ndarray) -> None:
        self.attack, self.terms, self.first, self.origin = attack, terms, columns.start, origin
        self.predicted, self.measured = np.zeros((2, attack.guesses)), np.zeros((2, len(origin)))
        self.count = 0
        # By the first sample of each strip, so that each is contiguous.
        self.products: dict[int, np.ndarray] = {}

    def add(self, strip: slice, products: np.ndarray) -> None:
        if strip.start in self.products:
            self.products[strip.start] += products
        else:
            self.products[strip.start] = np.ascontiguousarray(products)

    def add_cells(self, term: int, strip: slice, moments: Moments) -> None:
        step, centred = self.origin[strip] - moments.origin, np.empty(moments.sums.shape, np.float32)
        total = _centre(moments.sums, moments.counts, step, centred)
        if term == 0:
            self.measured[:, strip] += total, moments.squares - step * (2 * total + moments.count * step)
        self.add(strip, np.dot(self.terms[term].table.T, centred))

    def add_strip(self, term: int, moments: Moments, strip: slice) -> None:
        """The same from the moments of all strips."""
        origin, sums, squares = (each[..., strip] for each in (moments.origin, moments.sums, moments.squares))
        self.add_cells(
            term, strip, replace(moments, origin=origin, sums=np.ascontiguousarray(sums), squares=squares)
        )

    def add_predictions(self, rows: slice) -> None:
        if len(self.terms) == 1:
            ((codes, table),) = self.terms
            _add_moments(table, count_codes(codes[rows], len(table)), self.predicted)
            return
        points = self.attack.hypotheses.take(rows)  # The square of a sum of terms does not split.
        for span in spans(len(points), 1024):
            table = points.take(span).table()
            _add_moments(table, np.ones(len(table), np.int64), self.predicted)

    def add_rows(
        self, rows: slice, strips: Sequence[slice], centred: np.ndarray, measured: np.ndarray
    ) -> None:
        table = self.attack.hypotheses.take(rows).table()
        _add_moments(table, np.ones(len(table), np.int64), self.predicted)
        self.measured += measured
        for strip in strips:
            self.add(strip, np.dot(table.T, centred[:, strip]))

    def scan(self, stage: int, last: bool) -> None:
        attack, predicted = self.attack, standardising(self.predicted, self.count)
        peaks, measured = attack.peaks[stage], standardising(self.measured, self.count)
        places = attack.places if last else np.empty_like(attack.places)
        for start, products in sorted(self.products.items()):
            own, first = measured[:, start : start + products.shape[1]].copy(), self.first + start
            _scan(products, predicted, own, first, last, peaks, places, attack.envelope[first:])


def _centred(x: Matrix, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some rows less the origin, in float32; and a row of their sums and one of their squares."""
    centred = x.read_finite() - origin
    with np.errstate(over="ignore"):  # The sums of squares tell.
        return centred.astype(np.float32), np.array(
            [centred.sum(axis=0), np.einsum("ij,ij->j", centred, centred)]
        )


def _direct(
    origin: np.ndarray, task: tuple[Matrix, Sequence[Hypotheses]]
) -> tuple[np.ndarray, list[list[np.ndarray]]]:
    """The sums of some rows' samples and, for each target, of its predictions and of their products with those."""
    (centred, measured), each = _centred(task[0], origin), []
    for hypotheses in task[1]:
        predicted, products = np.zeros((2, hypotheses.guesses)), None
        for span in spans(len(centred), max(64, BLOCK_VALUES // hypotheses.guesses)):
            table = hypotheses.take(span).table()
            _add_moments(table, np.ones(len(table), np.int64), predicted)
            block = np.dot(table.T, centred[span])
            products = block if products is None else np.add(products, block, out=products)
        each.append([predicted, np.asarray(products)])
    return measured, each


def _add_directly(
    x: Matrix, rows: slice, panels: Sequence[_Panel], strips: Sequence[slice], label: str | None
) -> None:
    if len(x) <= FEW_ROWS:  # A task's products would take longer to hand over than to compute.
        centred, measured = _centred(x, panels[0].origin)
        list(ordered_map(lambda panel: panel.add_rows(rows, strips, centred, measured), panels, local=True))
        return
    columns = sum(panel.attack.guesses for panel in panels)
    size = int(
        np.clip(
            TASK_OPERATIONS // (columns * (x.shape[1] + 500)), 256, max(256, 2 * BLOCK_VALUES // x.shape[1])
        )
    )
    points = [panel.attack.hypotheses.take(rows) for panel in panels]
    tasks = [(x.take(span), [each.take(span) for each in points]) for span in spans(len(x), size)]
    task = functools.partial(_direct, panels[0].origin)
    for measured, each in ordered_map(task, tasks, label, local=not x.stored):
        for panel, (predicted, products) in zip(panels, each, strict=True):
            panel.measured += measured
            panel.predicted += predicted
            for strip in strips:
                panel.add(strip, products[:, strip])


def _add_by_cells(
    x: Matrix, rows: slice, panels: Sequence[_Panel], strips: Sequence[slice], label: str | None
) -> None:
    owners = [(panel, number) for panel in panels for number in range(len(panel.terms))]
    terms = [term for panel in panels for term in panel.terms]
    codes, cells = [read_only(term.codes[rows]) for term in terms], [len(term.table) for term in terms]
    if isinstance(x, Products):
        for (panel, number), own, count in zip(owners, codes, cells, strict=True):
            for moments in x.class_sums(own, count, label):
                add = functools.partial(panel.add_strip, number, moments)
                list(ordered_map(add, strips, local=True))
    else:
        ClassSums(x, codes, cells).visit(
            lambda at, strip, moments: owners[at][0].add_cells(owners[at][1], strip, moments), label
        )
    list(ordered_map(lambda panel: panel.add_predictions(rows), panels, local=True))


def _terms(attack: Attack, samples: int) -> list[Term]:
    """The predictions as a sum of small tables, or none where that would not pay."""
    if attack.cells is not None:
        return [Term(attack.cells[0], attack.cells[1].table())]
    return (
        attack.hypotheses.split_distance()
        if samples >= SPLIT_SAMPLES and len(attack.hypotheses) >= SPLIT_ROWS
        else []
    )


def _correlate_together(
    x: Matrix,
    attacks: Sequence[Attack],
    counts: np.ndarray,
    label: str | None,
    keep: bool,
) -> None:
    terms = [_terms(attack, x.shape[1]) for attack in attacks]
    cells = [sum(len(term.table) for term in own) for own in terms]
    width = max(16, PANEL_VALUES // (1 if all(cells) else 4) // sum(each.guesses for each in attacks))
    if isinstance(x, Products):  # Their class sums are held whole.
        width = max(16, PANEL_VALUES // 4 // max(*cells, attacks[0].guesses))
    for columns in spans(x.shape[1], width):
        own = x.take_columns(columns)
        origin = typical_row(own)
        panels = [_Panel(attack, its, columns, origin) for attack, its in zip(attacks, terms, strict=True)]
        strips = strips_of(own.shape[1], sum(cells)) if all(cells) else [slice(0, own.shape[1])]
        strips = spans(own.shape[1], PRODUCT_STRIP) if isinstance(x, Products) and all(cells) else strips
        for stage, (start, stop) in enumerate(zip([0, *counts], counts, strict=False)):
            rows = slice(int(start), int(stop))
            if all(cells) and stop - start >= max(cells):
                _add_by_cells(own.take(rows), rows, panels, strips, label)
            else:
                _add_directly(own.take(rows), rows, panels, strips, label)
            for panel in panels:
                panel.count = rows.stop
            scan = functools.partial(_Panel.scan, stage=stage, last=stage == len(counts) - 1)
            list(ordered_map(scan, panels, local=True))
        for panel in panels if keep and own.shape == x.shape else ():
            panel.attack.strips = panel.products


def correlate(
    x: Matrix,
    targets: Sequence[Hypotheses],
    counts: np.ndarray,
    label: str | None = None,
) -> list[Attack]:
    """Attack with the first so many rows, for each of the rising `counts`.

    Where many rows share their operands, one pass of class sums and a small product give every guess.
    Other targets take the product of the traces with each one's predictions.
    """
    return _after(early_peaks(x, targets, counts[:-1]), x, targets, counts, label)


def peaks_of(x: Matrix, targets: Sequence[Hypotheses], counts: np.ndarray) -> list[np.ndarray]:
    """Only each attack's `peaks`, and perhaps without their signs."""
    early = early_peaks(x, targets, counts)
    if len(early[0]) == len(counts):
        return early
    return [attack.peaks for attack in _after(early, x, targets, counts, None)]


def _after(
    early: Sequence[np.ndarray],
    x: Matrix,
    targets: Sequence[Hypotheses],
    counts: np.ndarray,
    label: str | None,
) -> list[Attack]:
    """The attacks, of which the peaks at the first counts are known."""
    counts = counts[len(early[0]) :]
    attacks = [Attack(each, len(counts), x.shape[1]) for each in targets]
    keep = x.shape[1] * sum(each.guesses for each in targets) <= PANEL_VALUES
    together = 1 if isinstance(x, Products) else PASS_GUESSES // max(each.guesses for each in targets)
    for some in spans(len(attacks), max(1, together)):
        _correlate_together(x, attacks[some], counts, label, keep)
    for attack, peaks in zip(attacks, early, strict=True):
        attack.peaks = np.vstack([peaks, attack.peaks])
    return attacks
