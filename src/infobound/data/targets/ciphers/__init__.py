"""The ciphers whose parts a target can name."""
