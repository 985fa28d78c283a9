"""The kinds of certified model. An audit uses the first that fits, and a ceiling tries them all."""

import pkgutil

from infobound.robustness.certified.base import CertifiedModel

CERTIFIED_MODELS = {
    "max-affine": "infobound.robustness.certified.max_affine.model:MaxAffine",
    "trees": "infobound.robustness.certified.trees.model:BoostedTrees",
    "network": "infobound.robustness.certified.network.model:TracedNetwork",
}


def certified_kinds() -> list[type[CertifiedModel]]:
    return list(map(pkgutil.resolve_name, CERTIFIED_MODELS.values()))
