"""Time every job beside its peer, and print a Markdown table: python benchmarks/run.py [--quick] [AREA ...]"""

import argparse
import functools
import importlib
import os
import platform
import subprocess
import sys
from pathlib import Path

AREAS = [path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))]
# These force old BLAS kernels, or compile every module anew at each start.
DISTORTING = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"


@functools.cache
def machine_limits():
    """Float32 operations a second in a matrix product, and bytes a second from memory."""
    import numpy as np
    from harness import best_time

    from infobound.runtime.parallel import ordered_map

    square, memory = np.ones((3000, 3000), np.float32), np.ones((64, 1 << 21), np.int64)
    bandwidth = memory.nbytes / best_time(lambda: list(ordered_map(np.sum, list(memory))))[0]
    return 2 * len(square) ** 3 / best_time(lambda: square @ square)[0], bandwidth


def describe_machine():
    product_rate, bandwidth = machine_limits()
    from threadpoolctl import threadpool_info

    from infobound.runtime.parallel import resources

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.processor())
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    print(
        f"{resources().threads} cores of {cpu}; {blas['internal_api']} {blas['version']} with its "
        f"{blas.get('architecture')} kernel. The machine's limits: {product_rate / 1e9:.0f} GFLOP/s in a float32 "
        f"matrix product, and {bandwidth / 1e9:.0f} GB/s from memory."
    )


def share_of_limit(row):
    if not row.flops and not row.reads:
        return ""
    product_rate, bandwidth = machine_limits()
    least, limit = max((row.flops / product_rate, "product"), (row.reads / bandwidth, "memory"))
    return f"{100 * least / row.ours.seconds:.{0 if least > 0.01 * row.ours.seconds else 1}f}% {limit}"


def run_area(area, quick):
    headings = "Job", "Ours (s)", "Peak (MB)", "Of the limit", "Peer", "Peer (s)", "Ratio", "Goal", "Remarks"
    print(f"\n### {area.capitalize()}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for row in importlib.import_module(f"bench_{area}").rows(quick):
        seconds, gigabytes = row.ours
        ratio, peak = row.peer / seconds, "" if gigabytes is None else f"{max(1, 1000 * gigabytes):,.0f}"
        goal = "" if row.goal is None else f"{row.goal:.3g}" + ("" if ratio >= row.goal else ", **missed**")
        ours = row.job, f"{seconds:.3g}", peak, share_of_limit(row)
        print(
            f"| {' | '.join([*ours, row.peer_name, f'{row.peer:.3g}', f'{ratio:.3g}', goal, row.remark])} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of {', '.join(AREAS)}; all by default")
    parser.add_argument(
        "--quick", action="store_true", help="a tiny scale, which only shows that the files work"
    )
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return run_area(options.areas[0], options.quick) if options.areas else describe_machine()
    # A process for each area, so that none inherits another's memory or thread pools.
    environment = {name: value for name, value in os.environ.items() if name not in DISTORTING}
    command = [sys.executable, __file__, "--here", *["--quick"] * options.quick]
    for area in [[], *([area] for area in options.areas or AREAS)]:
        subprocess.run([*command, *area], env=environment, check=True)
    return None


if __name__ == "__main__":
    main()
