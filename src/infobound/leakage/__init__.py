"""How much side-channel traces leak (Masure et al.)."""
