"""One model for all the slots of a shuffle, where they leak alike. It learns from as many times more traces."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.fft import irfft, rfft
from scipy.special import ndtri

from infobound.checks import DIAGNOSTIC_LEVEL
from infobound.data.matrix import Matrix
from infobound.models.templates.auto.model import AutoTemplates
from infobound.statistics.bases import best_with_neighbours
from infobound.statistics.labelled import Labelled

MOST_VALUES = 1 << 24
MOST_SAMPLES = 256


def pooled_slots(slots: Sequence[Labelled], functions: np.ndarray) -> list[AutoTemplates] | None:
    """Each slot's copy of that model, if they are alike in how they follow classes x `functions` of their labels."""
    x = slots[0].x
    some = slice(None, None, len(x) * x.shape[1] // MOST_VALUES + 1)
    values = x.take(some).read_finite().astype(np.float64)
    origin, scale = values.mean(axis=0), _inverse(values.std(axis=0))
    values = (values - origin) * scale
    labels = (functions[slot.codes[some]] for slot in slots)
    effects = np.array(
        [((each - each.mean(axis=0)) * _inverse(each.std(axis=0))).T @ values for each in labels]
    )
    if (windows := _windows(effects / len(values) ** 0.5)) is None:
        return None
    some = slice(None, None, len(x) * windows.size // MOST_VALUES + 1)
    values = (
        x.take(some)
        .take_columns(np.unique(windows))
        .read_finite()[:, np.unique(windows).searchsorted(windows)]
    )
    stacked = replace(
        slots[0],
        x=Matrix(((values - origin[windows]) * scale[windows]).reshape(-1, windows.shape[1])),
        codes=np.column_stack([slot.codes[some] for slot in slots]).ravel(),
        prior=np.mean([slot.prior for slot in slots], axis=0),
        batches=np.repeat(slots[0].groups()[some], len(slots)),
    )
    if stacked.public is not None:
        words = np.stack([slot.public.words[some] for slot in slots if slot.public], axis=1)
        stacked = replace(stacked, public=replace(stacked.public, words=words.reshape(len(stacked), -1)))
    model = AutoTemplates().learn(stacked)
    return [model.moved(window, origin, scale) for window in windows]


def _inverse(deviations: np.ndarray) -> np.ndarray:
    return np.divide(1, deviations, np.zeros_like(deviations), where=deviations > 0)


def _windows(effects: np.ndarray) -> np.ndarray | None:
    """Slots x the samples that play the same part in each, from slots x functions x samples of normal scores."""
    slots, _, width = effects.shape
    clear = effects * (np.abs(effects) > -ndtri(DIAGNOSTIC_LEVEL / effects[0].size))
    spectra = rfft(clear, 2 * width)
    lags = (irfft((spectra * spectra[0].conj()).sum(axis=1)).argmax(axis=1) + width) % (2 * width) - width
    windows = lags[:, None] + np.arange(-lags.min(), width - lags.max())
    if not clear.any(axis=(1, 2)).all() or len(set(lags)) < slots or not windows.size:
        return None
    aligned, inside = (np.take_along_axis(each, windows[:, None], axis=2) for each in (effects, clear))
    leaking = inside.any(axis=0)
    # Akaike's rule: separate models are worth their parameters where they explain twice what chance would.
    lost = slots * aligned.var(axis=0)[leaking].sum() + np.square(clear).sum() - np.square(inside).sum()
    if lost > 2 * (slots - 1) * leaking.sum():
        return None
    strengths = np.square(aligned.mean(axis=0)).sum(axis=0)
    return windows[:, np.sort(best_with_neighbours(strengths, windows[0], MOST_SAMPLES))]
