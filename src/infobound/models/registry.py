"""The one list of our models, which serves `--model`, its help, and the reading of saved models.

Models are imported on first use, so that `--help` starts at once.
"""

import pkgutil
import zipfile
import zlib
from typing import TYPE_CHECKING

from infobound.errors import DataError
from infobound.runtime.output import PathLike

if TYPE_CHECKING:
    from infobound.models.base import Model

# Each class, and the names that its `named` takes.
MODELS = {
    "infobound.models.templates.auto.model:AutoTemplates": ("auto",),
    "infobound.models.templates.pairs.model:PairTemplates": ("pairs",),
    "infobound.models.templates.gaussian:GaussianTemplates": ("pooled", "gaussian", "diagonal", "bits"),
    "infobound.models.logistic.regression:LogisticRegression": ("lr1", "lr2", "lrK"),
    "infobound.models.mlp:MLP": ("mlp[:200x100]",),
    "infobound.models.histogram.empirical:Histogram": ("histogram[:BINS]",),
    "infobound.models.reduction:Reduced": (),
    "infobound.models.combined.model:Combined": (),
    "infobound.models.share_wise:ShareWise": (),
}
_FAULTS = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    zipfile.BadZipFile,
    zlib.error,
)


def model_names() -> str:
    *names, last = (name for names in MODELS.values() for name in names)
    return f"{', '.join(names)} or {last}"


def model_named(name: str, seed: int = 0) -> "Model":
    """The unfitted model that `--model` takes this name for, such as "pooled", "lr2" or "mlp:200x100".

    name: in any letter case.
    seed: for a model that draws random numbers.

    Returns a `Model`.

    >>> ib.model_named("lr2")
    LogisticRegression(degree=2, certify=True)
    """
    for kind in map(pkgutil.resolve_name, MODELS):
        if (model := kind.named(str(name).strip().lower(), seed)) is not None:
            return model
    raise DataError(f"There is no model '{name}'. Choose from {model_names()}.")


def load_model(path: PathLike) -> "Model":
    """Read a model that `model.save` wrote.

    path: its .npz file.

    Returns the fitted `Model`.

    >>> traces = ib.Simulation(bits=2, snr=4).sample(2000)
    >>> ib.GaussianTemplates().fit(traces.x, traces.y).save("model.npz")
    >>> ib.load_model("model.npz").predict_proba(traces.x[:5]).shape
    (5, 4)
    """
    from infobound.models.storage import read_model

    for kind in MODELS:
        pkgutil.resolve_name(kind)
    try:
        model = read_model(path)
        model.predict([[0.0] * model.n_features_in_])  # A missing entry shows now, and with the file's name.
    except _FAULTS as error:
        raise DataError(f"{path} cannot be read as an infobound model: {error}") from error
    return model
