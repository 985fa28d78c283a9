"""The theorems of Masure et al. in their corrected forms. Every information is in bits."""
# ruff: noqa: F401

from infobound.leakage.theorems.attacks import information_needed
from infobound.leakage.theorems.histogram import (
    ehi_bias_bound,
    ehi_bias_limit,
    ehi_concentration,
    ehi_deviation,
    expected_ehi,
)
from infobound.leakage.theorems.maximisers import (
    fast_rate_regret,
    learning_shortfall,
    logistic_regret,
    mlp_regret,
    polynomial_logit_bound,
    pseudo_dimension,
    uniform_deviation,
    uniform_deviation_as_proved,
)
from infobound.leakage.theorems.templates import (
    expected_divergence,
    expected_template_regret,
    gaussian_divergence,
    log_determinant_bias,
    pooled_regret_limit,
    template_regret,
    template_regret_bound,
)
