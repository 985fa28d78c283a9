"""When the other guesses can tell a key from a ghost: a wrong guess that another leak puts ahead."""

FEW = 64  # With no more guesses or inputs than this, the other guesses say too little about a ghost.
ALIKE = 0.5  # Predictions that correlate more can trade places when the bits leak unequally.
