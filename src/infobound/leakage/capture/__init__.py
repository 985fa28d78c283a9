"""A capture, prepared once for every job: aligned, screened, and with its dependent rows known."""
