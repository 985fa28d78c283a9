"""Each finding of a leakage job in words, as a clause that can follow a colon."""

from typing import overload

from infobound.leakage.findings import Kind
from infobound.results.findings import Finding

_IF_SORTED = "If the file was sorted after the capture, say so with --independent"
CLAUSES: dict[str, str] = {
    Kind.FEW_BLOCKS: (
        "the labels come in only {blocks:,} blocks, so a leak cannot be told from drift. " + _IF_SORTED
    ),
    Kind.FEW_INPUTS: (
        "the traces have only {inputs} different inputs, so what else depends on those passes for a leak"
    ),
    Kind.DRIFT: (
        "the difference between the classes does not hold up within stretches of the capture, so a leak cannot be "
        "told from drift. " + _IF_SORTED
    ),
    Kind.ALTERNATING: (
        "the two groups strictly alternate, so their difference cannot be told from one between the scope's even and "
        "odd captures. Draw each trace's group at random, or give --independent if the file was interleaved afterwards"
    ),
    # Without the better key, since reports quote this.
    Kind.WRONG_KEY: "another key fits better, so the stated key is probably wrong",
    Kind.ONLY_PUBLIC: (
        "what leaks cannot be told from the plaintext or ciphertext itself, which the target only relabels "
        "under so few keys"
    ),
    Kind.KEY_ITSELF: (
        "the key itself shows in the traces ({count} of its bytes), as when it is loaded, which can give it away far "
        "sooner: evaluate that with --target key"
    ),
    Kind.TOO_FEW_TRACES: "it needs {traces:,} traces",
    Kind.TOO_LONG: "{samples:,} samples need {traces:,} traces, or a window of {window:,} samples (--samples)",
    Kind.TOO_MANY_SAMPLES: "it takes {most:,} samples at most. A window of {window:,} (--samples) would do",
    Kind.TOO_MANY_CLASSES: "it takes at most {classes:,} classes",
    Kind.CONSTANT: "every sample is constant",
    Kind.SHUFFLED: "it does not cover a shuffle",
    Kind.TANGLED: "it takes up to {most} named values for a key part, whose leaks the traces can tell apart from noise",
    Kind.UNSEEN_VALUES: "some values of {value} are in no trace, and may leak anything",
    Kind.NOT_UNIFORM: "it needs uniformly random inputs",
    Kind.SILENT_SHARE: "{value} was not shown to leak, and a well hidden leak looks the same",
    Kind.NO_LEAK: "no leak was shown, and a well hidden one looks the same",
    Kind.OUT_OF_LINE: (
        "the traces are out of line, by shifts, jitter or delays, and no one view of them holds all that they leak. "
        "For a limit on one view alone, give --align shift or --align warp"
    ),
    Kind.WIDE_WORD: (
        "a word of more than 16 bits may leak more than its parts, so it gets no upper limit or count of traces"
    ),
    Kind.HEAVY_TAILS: "the noise has heavy tails, as from jitter, delays or glitches (excess kurtosis {kurtosis:.2g})",
    Kind.LIGHT_TAILS: (
        "the noise has light tails, as from clipping or interference (excess kurtosis {kurtosis:.2g})"
    ),
    Kind.SKEWED: "the noise is skewed (by {skew:.2g})",
    Kind.UNEQUAL_NOISE: (
        "the noise differs between the classes, as from masking, shuffling, delays or jitter, or from a related "
        "value that leaks too"
    ),
    Kind.FEW_LEVELS: (
        "the noise keeps to a few levels, between which a sample leaks about {bits:.2g} bit or more"
    ),
    Kind.SECOND_ORDER: "two or three samples leak together, so the leak is not only first-order",
    Kind.LOWER_ORDER: "shares leak together, as in their distance, which lowers the order of the masking",
    Kind.BIASED_MASK: "the mask {mask} is not uniform, or not independent of the other values",
    Kind.UNNAMED_LEAK: "{value} also leaks in a way that the named values leave out",
    Kind.EXCEEDED: "{model} reaches more than it allows",
    Kind.SMALL_TEST: "the training capture leaks, and the test traces are too few to confirm it",
    Kind.TEST_DEFEATS: (
        "the training capture leaks, but the test capture defeats the models. That is no sign of security: check "
        "that both share their alignment, gain, key and labels"
    ),
    Kind.UNUSED_MASK: (
        "the field '{field}' went unused: no value was seen to leak under it. If it masks one in another way than by "
        "XOR or a sum, or with more than two other masks, name that value with --intermediate"
    ),
}


@overload
def clause(finding: Finding) -> str: ...
@overload
def clause(finding: Finding | None) -> str | None: ...
def clause(finding: Finding | None) -> str | None:
    return None if finding is None else CLAUSES[finding.kind].format(**finding.numbers)


def sentence(finding: Finding) -> str:
    text = clause(finding)
    return f"{text[0].upper()}{text[1:]}."
