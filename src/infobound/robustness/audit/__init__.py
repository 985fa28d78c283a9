"""A model's loss under attack, beside the floor."""
