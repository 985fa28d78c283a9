"""How much the traces leak."""
