"""Sets that come in many pieces: a file or an array for each trace, or numbered batches."""
