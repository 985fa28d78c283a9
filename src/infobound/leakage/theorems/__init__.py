"""The theorems of Masure et al. in their corrected forms. Every information is in bits."""

from infobound.leakage.theorems.histogram import (
    ehi_bias_bound,
    ehi_bias_limit,
    ehi_concentration,
    ehi_deviation,
    expected_ehi,
)

__all__ = ["ehi_bias_bound", "ehi_bias_limit", "ehi_concentration", "ehi_deviation", "expected_ehi"]
