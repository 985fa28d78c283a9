"""A lower limit on a word of more than 16 bits. No function of the word tells more than the word does."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from infobound.data.dataset import Dataset
from infobound.data.targets.wide import look_independent, parts_of
from infobound.leakage.bounds.result import Bounds
from infobound.leakage.bounds.rows import Summary, TargetBounds
from infobound.leakage.findings import Claim, Kind, found
from infobound.leakage.wording import sentence
from infobound.results import Limit
from infobound.results.rounding import rounded_down

ASSUMPTION = "if these bytes are independent, as they appear to be"


def word_bounds(data: Dataset, test: Dataset | None, job: Callable[[Dataset], Bounds]) -> Bounds:
    """`job` gives limits that hold for all parts at once, so any of them may be chosen and added."""
    parts = {word.name: parts_of(word) for word in data.targets}
    texts = list(dict.fromkeys(text for whole, pieces in parts.values() for text in (*whole, *pieces)))
    held_out = test and test.replace(targets=test.evaluate(texts))
    bounds = job(data.replace(targets=data.evaluate(texts), test=held_out))
    shown = dict(zip(texts, bounds.targets, strict=True))
    sets = [data] if held_out is None else [data, held_out]
    bases = {
        name: _basis([shown[text] for text in whole], [shown[text] for text in pieces], sets)
        for name, (whole, pieces) in parts.items()
    }
    words = {name: _total(basis) for name, basis in bases.items()}
    top = max(words, key=lambda name: words[name].value)
    why = found(Kind.WIDE_WORD)
    kept = [each for each in bounds.diagnostics if each.voids != (Claim.LIMIT,)]
    tested = [sentence(each) for each in kept if not each.voids]
    doubts = [
        f"No leak can be claimed for {each.target}: {each.doubt}." for each in bounds.targets if each.doubt
    ]
    closing = " ".join([*tested, *doubts[:1], sentence(why)])
    models = ", ".join(dict.fromkeys(part.model for part in bases[top]))
    text = f"{_headline(top, list(words.values()), bases[top])} {closing}"
    summary = Summary(top, models, words[top], None, None, None, text)
    return replace(bounds.without_upper_limits(why), summary=summary, words=words, diagnostics=(why, *kept))


def _basis(
    whole: Sequence[TargetBounds], pieces: Sequence[TargetBounds], sets: Sequence[Dataset]
) -> list[TargetBounds]:
    """The best part, or bytes that reach further together: I(Y; X) >= sum I(Y_i; X) for independent Y_i."""
    added: list[TargetBounds] = []
    for part in sorted(pieces, key=lambda each: -each.lower.value):
        names = [each.target for each in (*added, part)]
        if part.lower.value > 0 and all(
            look_independent([byte.values for byte in each.evaluate(names)]) for each in sets
        ):
            added.append(part)
    added.sort(key=pieces.index)
    return max(
        [*([part] for part in (*whole, *pieces)), added],
        key=lambda basis: sum(each.lower.value for each in basis),
    )


def _total(basis: Sequence[TargetBounds]) -> Limit:
    first, names = basis[0].lower, ", ".join(part.target for part in basis)
    through = f"{names}, {ASSUMPTION}" if len(basis) > 1 else names
    covers = f"{'; '.join(dict.fromkeys(part.lower.covers for part in basis))}; through {through}"
    return replace(first, value=sum(part.lower.value for part in basis), covers=covers)


def _headline(word: str, limits: Sequence[Limit], basis: Sequence[TargetBounds]) -> str:
    lower, leaking = _total(basis), sum(limit.value > 0 for limit in limits)
    level = f"{100 * (lower.level or 0):.3g}% confidence"
    if not leaking:
        what = word if len(limits) == 1 else f"any of the {len(limits)} targets"
        return f"Inconclusive: no leak of {what} was shown at {level}. Only the weight and the single bytes were tried."
    count = f"A leak was shown for {leaking} of {len(limits)} targets. " * (len(limits) > 1)
    names = ", ".join(part.target for part in basis)
    source = (
        f"is the sum of the limits on {names}, and holds {ASSUMPTION}"
        if len(basis) > 1
        else f"is the limit on {names}"
    )
    return (
        f"{count}{word} leaks at least {rounded_down(lower.value, digits=3, decimals=2)} bit a trace, with {level}, "
        f"allowing for all parts and models. That {source}."
    )
