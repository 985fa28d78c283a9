"""What an attacker may do: a threat, and one class for each norm."""
