"""Time every job beside its peer, and print a Markdown table: python benchmarks/run.py [--quick] [AREA ...]"""

import argparse
import importlib
import os
import platform
import subprocess
import sys
from pathlib import Path

AREAS = [path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))]
# These force old BLAS kernels, or compile every module anew at each start.
DISTORTING = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"


def describe_machine():
    import numpy as np
    from harness import best_time
    from threadpoolctl import threadpool_info

    from infobound.runtime.parallel import ordered_map, resources

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.processor())
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    square, memory = np.ones((3000, 3000), np.float32), np.ones((64, 1 << 21), np.int64)
    product_rate = 2 * len(square) ** 3 / best_time(lambda: square @ square)[0] / 1e9
    bandwidth = memory.nbytes / best_time(lambda: list(ordered_map(np.sum, list(memory))))[0] / 1e9
    print(
        f"{resources().threads} cores of {cpu}; {blas['internal_api']} {blas['version']} with its "
        f"{blas.get('architecture')} kernel. The machine's limits: {product_rate:.0f} GFLOP/s in a float32 "
        f"matrix product, and {bandwidth:.0f} GB/s from memory."
    )


def run_area(area, quick):
    print(
        f"\n### {area.capitalize()}\n\n| Job | Ours (s) | Peer | Peer (s) | Ratio | Goal | Remarks |\n|{'---|' * 7}"
    )
    for row in importlib.import_module(f"bench_{area}").rows(quick):
        ratio = row.peer / row.ours
        goal = "" if row.goal is None else f"{row.goal:.3g}" + ("" if ratio >= row.goal else ", **missed**")
        cells = row.job, f"{row.ours:.3g}", row.peer_name, f"{row.peer:.3g}", f"{ratio:.3g}", goal, row.remark
        print(f"| {' | '.join(cells)} |", flush=True)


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
