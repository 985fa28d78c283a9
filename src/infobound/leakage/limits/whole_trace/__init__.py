"""An upper limit on first-order leakage over all samples, and the tests of its assumption."""
