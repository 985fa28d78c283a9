"""The matrix product of the heavy stages: BLAS, or torch on the chosen device."""

from typing import Any

import numpy as np

from infobound.errors import DataError, import_extra
from infobound.runtime.parallel import resources


def torch_device(name: str | None = None) -> Any:
    """The named torch device; else the one of the `computing` block; else a GPU if there is one."""
    torch = import_extra("torch", "torch")
    name = name or resources().device or "auto"
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise DataError(f"The device '{name}' cannot be used: {str(error).splitlines()[0]}") from error


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """OpenBLAS copies its factors only above a million multiplications. A thin product is quicker in bands."""
    band = 16
    long_sums = right.flags.f_contiguous and right.shape[1] < min(64, len(right))
    if long_sums and right.size * band <= 1e6 < right.size * len(left) and len(left) % band == 0:
        return np.matmul(left.reshape(-1, band, len(right)), right).reshape(len(left), -1)
    if len(left) * right.shape[1] <= 500:
        return np.dot(left, right)  # For so small a result matmul keeps the GIL, however long the sums.
    return left @ right


def large_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """One that repays its way to the chosen device and back. It is rounded no worse than its operands imply."""
    if resources().device is None:
        return product(left, right)
    import torch

    # Float64 cannot be lowered to TF32 by a caller's settings, which would void our error bounds.
    factors = (torch.tensor(side, device=torch_device()).double() for side in (left, right))
    return np.asarray(torch.matmul(*factors).cpu().numpy(), np.result_type(left, right))
