"""The numerical methods that a norm chooses from. None of them knows a norm by name."""
