"""The class of each norm, by name. They load on first use, so the command line lists them without NumPy."""

NORMS = {
    "l2": "infobound.robustness.threats.l2:L2",
    "linf": "infobound.robustness.threats.linf:Linf",
    "l1": "infobound.robustness.threats.l1:L1",
    "l0": "infobound.robustness.threats.l0:L0",
    "angle": "infobound.robustness.threats.angle:Angle",
}
FLOOR_ONLY = ("l0",)  # No attack moves points in these.
NO_LENGTHS = (*FLOOR_ONLY, "angle")  # Their budgets do not scale with the data.
