"""How many traces find the key."""
