"""The findings of the robustness jobs in words: as notes, or as sentences of a conclusion."""

import string
from collections.abc import Callable, Iterable
from typing import Any

from infobound.results.findings import Finding
from infobound.results.rounding import rounded_up
from infobound.robustness.findings import Kind, of_kind
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.features import in_words

NOTES: dict[str, str] = {
    Kind.ON_A_GRID: "The values are multiples of 1/{grid:,} and were read as such, which keeps ties exact.",
    Kind.PIXEL_BOX: "The values look like pixels, so attacks stay inside [0, {top:g}]. Give --box none to lift that.",
    Kind.TEXT_FIXED: "Columns of text are held fixed: {columns:list}. To leave one out, name the others with --x.",
    Kind.TEXT_NAMES_ROWS: (
        "No value repeats in {columns:list}, which is taken to name the rows. The floor is for classifiers that "
        "do not see it."
    ),
    Kind.TEXT_LEFT_OUT: "A model is given numbers alone, so it and its floor leave out the text of {columns:list}.",
    Kind.EDGES_IN_A_CLASS: "{edges:,} edges join vertices of one class. They are no conflicts, and were left out.",
    Kind.UNCHECKED_NORM: (
        "The checker does not know the norm {norm}: the floor rests on that norm's own test of each pair."
    ),
    Kind.WEIGHTED: "The points are weighted, so there is no limit on the population: that needs independent draws.",
    Kind.TEST_REPEATS_DATA: "The test data repeats points of the data, so it is no held-out sample and was not used.",
    Kind.COPIES: (
        "{points:,} of {held_out:,} held-out points are copies or near-copies of points that the certified model saw, "
        "so the ceiling counts them as lost. Give one row for each object, as before oversampling or augmenting. If "
        "the population itself has such tight clusters, give --independent."
    ),
    Kind.BAD_SPARE_ROWS: "No points were held out. {error}",
    Kind.TEXT_UNREAD: "The ceiling's model ignores text ({columns:list}), so the ceiling may be loose.",
    Kind.NO_TORCH: (
        "Under linf, a certified network often gives a far lower ceiling. None was tried, since it needs the "
        "'torch' extra."
    ),
    Kind.OWN_CEILING_MODEL: (
        "The ceiling holds only if the test points played no part in making or choosing the model."
    ),
    Kind.HARD_LABELS: "No two of these points conflict{epsilon:at}, so their soft labels equal the hard ones.",
    Kind.DIRECTIONS: "Under an angle, the model is given every input at length 1.",
    Kind.UNCOVERED_LAYER: "The model has no certificate, since the bounds do not cover its use of {layer}.",
    Kind.NO_CLASS_PAIRS: "One-against-one floors are left out above {classes} classes. Use --classes.",
    Kind.INTERRUPTED: "Interrupted after {done} of {total} {work}.",
    Kind.NO_SUBSAMPLES: "The subsamples were interrupted, and are left out.",
    Kind.SOME_ROWS: "The certificate covers {rows:,} of the {available:,} rows.",
    Kind.UNEQUAL_WEIGHTS: "The certificate weights its points unequally, and its floors hold for those weights.",
    Kind.TEXT_UNSEEN: "The certificate holds only for classifiers that do not see {columns:list}.",
    Kind.FITTED_GAUSSIANS: (
        "Real classes are not Gaussian, so their floor may be far lower or higher than this. For a proven floor of "
        "these points, use the floor command."
    ),
    Kind.SINGULAR: "The covariance is singular: its rank is {rank:,} of {features:,}.",
    Kind.LEFT_OPEN: (
        "Rounding leaves the floor open{epsilon:at}: the true one is at most {gap:up} above the figure shown."
    ),
    Kind.OTHER_OUTPUTS: (
        "{others:,} of the model's {outputs:,} outputs are for classes that are not audited. They stay in its "
        "softmax, so their probability counts as loss, and predicting one counts as an error."
    ),
    Kind.UNKNOWN_DECISIONS: (
        "The model's predict gives none of its classes, so errors are those of its likeliest class."
    ),
    Kind.BOXED_FIRST_LAYER: (
        "The model sees its input only through a first layer of {outputs:,} outputs. Give --box none to split its "
        "distance from the floor into what that layer forfeits and the rest: inside a box, the layer's floor is no "
        "bound."
    ),
    Kind.RANDOM_MODEL: (
        "The model is random: it answers the same input differently. The figures are means of {draws} fresh draws "
        "at each point and at the worst input that was found for it."
    ),
    Kind.TEXT_ORDER: (
        "The model's outputs are taken to be the classes sorted as text, as torchvision sorts folders: {outputs}. "
        "It makes far fewer errors so. Another order goes in --model-classes."
    ),
    Kind.ATTACK_FAILED: (
        "The attack '{attack}' failed on the {target} data{epsilon:at}, so the figures there rest on the others. "
        "{error}"
    ),
    Kind.NO_GRADIENTS: (
        "No gradient attack ran, because none was chosen or the model gives no gradients. A search by scores is "
        "weaker, so the true robust loss may be well above what was measured."
    ),
    Kind.MASKED_GRADIENTS: (
        "At most points, attacks without gradients beat those with them. The model may mask its gradients, and "
        "its true robust loss may be far higher."
    ),
    Kind.NEAR_CHANCE: (
        "The model gets {error_rate:.0%} of the clean points wrong, and a constant answer {chance:.0%}. Check the "
        "order of its outputs (--model-classes) and its inputs: a torch model is given x / scale, normalised by "
        "--mean and --std, and predict_proba is given x."
    ),
    Kind.INFINITE_LOSS: (
        "The model gives some point's own class a probability of 0, so its cross-entropy is infinite."
    ),
    Kind.UNUSED_SETTINGS: (
        "'{architecture}' has a solver of its own, which has no use for: {settings:list}. To train it against an "
        "attack instead, name an optimizer."
    ),
    Kind.NOT_CONVERGED: "L-BFGS reached its limit of steps, so a linear model may do a little better.",
    Kind.RESUMED: "Resumed from the checkpoint at step {step:,}.",
}

_LOOSE = "The bound is proven, but the exact floor{epsilon:at} may be higher: "
CONCLUSIONS: dict[str, str] = {
    Kind.NEVER_CONFLICT: (
        "No two differently labelled ones of these {points:,} points agree in {fixed:features}, so the floor is 0 "
        "at every budget and the bound is empty. Hold fewer features fixed, or leave a column of text out with --x."
    ),
    Kind.NO_CONFLICTS: (
        "No two of these {points:,} points conflict{epsilon:at}, so the floor is 0 and the bound is empty: it does "
        "not show that a robust classifier exists for the population."
    ),
    Kind.LOW_ORDER: _LOOSE + "conflict sets of up to {order} points were used.",
    Kind.ENDED_EARLY: _LOOSE + "the search ended early ({reason}).",
    Kind.CAPPED: (
        "Sets of {order} can never force more than ln {order} = {most:.4f} nat, and that limit is what "
        "binds{epsilon:at}."
    ),
    Kind.STILL_RISING: (
        "The floor{epsilon:at} is still rising with the sample size: it is about {rise:.3f} nat lower on a quarter "
        "of these points, and the population's may be well above it."
    ),
    Kind.ENDS_CROSS: (
        "A model is certified to do better on the held-out points{shown_at:at} than any can on this population. So "
        "the two sets are not independent draws from one population, and neither limit on it holds."
    ),
    Kind.CONSTANT_CEILING: "That upper end is a constant answer's loss: no model was shown to beat it.",
    Kind.FIRST_LAYER_NEEDS_L2: "that takes an l2 budget above 0, with nothing set for single features",
    Kind.HIDDEN_FIRST_LAYER: "the model shows no linear layer with gradients",
    Kind.WIDE_FIRST_LAYER: "it has at least as many outputs as inputs",
    Kind.LARGE_FIRST_LAYER: "it is too large",
    Kind.BYPASSED_FIRST_LAYER: "the model also sees its input past that layer, or through a nonlinear step",
    Kind.BOXED_FIRST_LAYER: "inside a box, its floor is no bound",
    Kind.RANDOM_MODEL: (
        "The model is random, so these are means of {draws} draws. An attack that averages over its noise may raise "
        "them."
    ),
    Kind.NEAR_CHANCE: (
        "Without any attack the model is near chance, so it may not be getting the inputs that it was trained on: "
        "check --mean and --std before reading on."
    ),
    Kind.HOPELESS: (
        "No linear model can beat a constant answer ({constant:.4f} nat) on these points: the attacker can make "
        "the class means equal. Lower the budget, or use another architecture, such as max-affine."
    ),
    Kind.CONSTANT_MODEL: (
        "Training found nothing better than a constant, so the model ignores its input and loses {constant:.4f} "
        "nat. Run `floor --ceiling` to see whether any model can do better at this budget."
    ),
    Kind.WORSE_THAN_CONSTANT: "So it is worse than a constant. --rescale prevents that.",
    Kind.NOTHING_HELD_OUT: "No points were held out (--test), so this says nothing about new points.",
    Kind.OVERFITTED: "So on new points it is worse than a constant: it has overfitted. Give it more points.",
}


def at(epsilon: Any) -> str:
    """A user's own graph has no budget."""
    return "" if epsilon is None else f" at epsilon {format_budget(epsilon)}"


_FORMATS: dict[str, Callable[[Any], str]] = {
    "at": at,
    "list": ", ".join,
    "features": lambda keys: in_words(keys) if keys else "the fixed features",
    "up": lambda value: f"{float(rounded_up(value, 2, 0)):.2g}",
}


class _Formatter(string.Formatter):
    def format_field(self, value: Any, spec: str) -> str:
        return _FORMATS[spec](value) if spec in _FORMATS else format(value, spec)


def _worded(templates: dict[str, str], finding: Finding) -> str:
    return _Formatter().format(templates[finding.kind], target=finding.target, **finding.numbers)


def reported(findings: Iterable[Finding], notes: Iterable[str] = ()) -> dict[str, Any]:
    """A result's `diagnostics`, and its `notes`: those from reading its files, and then the findings'."""
    findings = tuple(findings)
    worded = (_worded(NOTES, finding) for finding in findings if finding.kind in NOTES)
    return {"diagnostics": findings, "notes": (*notes, *worded)}


def concluded(findings: Iterable[Finding], *kinds: Kind) -> list[str]:
    """The sentence for the first finding of these kinds, if there is one."""
    return [_worded(CONCLUSIONS, finding) for finding in of_kind(findings, *kinds)[:1]]
