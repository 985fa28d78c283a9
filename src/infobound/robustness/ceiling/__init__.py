"""The upper end of the best robust loss: a certified model, scored on held-out points."""
