"""The proof of a floor, its file, and the job that checks one."""
