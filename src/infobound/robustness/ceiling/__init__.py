"""The other end of the floor: models with a certified loss, and what they prove on held-out points."""
