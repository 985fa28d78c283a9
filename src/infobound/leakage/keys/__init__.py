"""What the traces say about a key: the predictions of each guess, and the test of whose leak they show."""
