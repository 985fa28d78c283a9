"""Models whose logits are maxima of affine functions: their worst case, and their training."""
