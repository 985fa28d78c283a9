"""An upper limit on first-order leakage over all samples."""
