"""The noise that every upper limit takes to be Gaussian and shared, and the tests of that."""
