"""Whether and where the traces leak."""
