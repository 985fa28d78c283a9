"""The known shares of each masked target."""

from collections.abc import Sequence

import numpy as np

from infobound.data.dataset import Dataset
from infobound.data.labels import MAX_CLASSES, Target
from infobound.errors import DataError
from infobound.models.sharing import sharing_of


def named_shares(data: Dataset, shares: Sequence[str] | None) -> list[list[Target]]:
    """Each target's shares. An expression over a whole field gives one share for each target, or all shares."""
    if not shares:
        return [[] for _ in data.targets]
    expanded = [data.evaluate(text) for text in ([shares] if isinstance(shares, str) else shares)]
    count = len(data.targets)
    if count == 1:
        groups = [[share for group in expanded for share in group]]
    elif all(len(group) in (1, count) for group in expanded):
        groups = [[group[index % len(group)] for group in expanded] for index in range(count)]
    else:
        raise DataError(f"With {count} targets, each share must give one value, or one for each target.")
    for target, group in zip(data.targets, groups, strict=True):
        if any(share.values.dtype.kind != "u" or share.values.max() >= MAX_CLASSES for share in group):
            raise DataError("Shares must be whole numbers from 0 to 65,535.")
        sharing_of(np.column_stack([share.values for share in group]), target.values, target.name)
    return groups
