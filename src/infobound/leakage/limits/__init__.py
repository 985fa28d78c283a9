"""Upper limits on what any model can learn, each with its assumption and what refutes it."""
