"""The objects in memory that bring their own labels. `formats.memory` reads them."""

import sys
from typing import Any


def is_of(source: Any, module: str, *classes: str) -> bool:
    """Its library is loaded if there is such an object, and else stays unloaded."""
    return isinstance(source, tuple(getattr(sys.modules.get(module), name, ()) for name in classes))


def is_source(source: Any) -> bool:
    return (
        isinstance(source, dict)  # Hugging Face's sets of parts too.
        or is_of(source, "pandas", "DataFrame")
        or is_of(source, "datasets", "Dataset", "IterableDataset")
        or is_of(source, "torch.utils.data", "Dataset", "DataLoader")
    )
