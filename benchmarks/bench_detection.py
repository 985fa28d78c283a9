"""The t-test, correlation and the rank of a full key, beside SCALib: from Python, and as whole programs."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import Cost, Row, best_time, measure, run_command
from scalib.attacks import Cpa
from scalib.metrics import MTtest, Ttest
from scalib.postprocessing import rank_nbin

import infobound as ib
from infobound.data.targets.ciphers.aes import SBOX

TARGET = "hw(sbox(plaintext ^ key))"
WEIGHTS = np.bitwise_count(SBOX).astype(float)
KEY = np.arange(16, dtype=np.uint8) * 13


def capture(rows, samples):
    """Traces in which each byte leaks at one sample, their plaintexts, and two groups that differ at the last."""
    rng = np.random.default_rng(0)
    plaintext, groups = (
        rng.integers(256, size=(rows, 16), dtype=np.uint8),
        rng.integers(2, size=rows, dtype=np.uint16),
    )
    x = np.empty((rows, samples), np.int16)
    for start in range(0, rows, 10_000):
        x[start : start + 10_000] = 200 * rng.standard_normal(x[start : start + 10_000].shape, np.float32)
    x[:, :16] += (40 * WEIGHTS[plaintext ^ KEY]).astype(np.int16)
    x[:, -1] += 20 * groups.astype(np.int16)
    return x, plaintext, groups


def scalib_ttest(x, groups, order):
    test = Ttest(order)
    test.fit_u(x, groups)
    return test.get_ttest()


def scalib_pairs(x, groups):
    test = MTtest(2, np.array(np.triu_indices(x.shape[1], 1), np.uint32))
    test.fit_u(x, groups)
    return test.get_ttest()


def scalib_cpa(x, plaintext):
    attack = Cpa(256, Cpa.Xor)
    attack.fit_u(x, plaintext.astype(np.uint16))
    return attack.get_correlation(np.tile(WEIGHTS[None, :, None], (plaintext.shape[1], 1, x.shape[1])))


def shape_text(x):
    return f"{len(x):,} x {x.shape[1]:,} {x.dtype}"


def ttest_row(x, groups, order, goal):
    ours, result = measure(lambda: ib.ttest(ib.Dataset(x, groups), order), 9)
    theirs, values = best_time(lambda: scalib_ttest(x, groups, order), 9)
    np.testing.assert_allclose(result.values, values, atol=1e-6)
    remark = "ours also gives the largest t against the traces"
    return Row(f"t-test to order {order}, {shape_text(x)}", ours, "SCALib", theirs, goal, remark, x.nbytes)


def pairs_row(x, groups):
    ours, result = measure(lambda: ib.ttest(ib.Dataset(x, groups), 1, pairs=True))
    theirs, values = best_time(lambda: scalib_pairs(x, groups))
    np.testing.assert_allclose(result.pair_values[np.triu_indices(x.shape[1], 1)], values, atol=1e-6)
    return Row(f"t-test of all pairs, {shape_text(x)}", ours, "SCALib MTtest", theirs, 10)


def cpa_rows(x, plaintext):
    theirs, values = best_time(lambda: scalib_cpa(x, plaintext))
    ours, result = measure(lambda: ib.cpa(ib.Dataset(x, fields={"plaintext": plaintext}), TARGET))
    assert result.best_guesses == np.abs(values).max(axis=2).argmax(axis=1).tolist() == KEY.tolist()
    yield Row(f"CPA, 16 bytes, {shape_text(x)}", ours, "SCALib", theirs, 3, reads=x.nbytes)
    known = ib.Dataset(x, fields={"plaintext": plaintext, "key": KEY})
    ours, result = measure(lambda: ib.cpa(known, TARGET), 2)
    attacks = f"{result.full_key.attacks.sum()} sets of correlations; the peer gives one"
    yield Row(
        "The same with a known key, and its rank against the traces", ours, "SCALib", theirs, remark=attacks
    )


def second_order_row(rows, samples=200):
    """The peer is given its products, and is not timed for making them."""
    rng = np.random.default_rng(0)
    plaintext, mask = rng.integers(256, size=(2, rows, 1), dtype=np.uint8)
    x = (20 * rng.standard_normal((rows, samples), np.float32)).astype(np.int16)
    x[:, [3, -3]] += 20 * np.bitwise_count(np.hstack([mask, SBOX[plaintext ^ KEY[1]] ^ mask]))
    ours, result = measure(lambda: ib.cpa(ib.Dataset(x, fields={"plaintext": plaintext}), TARGET, order=2))
    centred, peer, theirs = (x - x.mean(axis=0)).astype(np.float32), [], 0
    for pairs in np.array_split(result.pairs, 8):  # All of them would take 4 GB.
        products = np.empty((rows, len(pairs)), np.int16)
        for start in range(0, rows, 2000):
            some = centred[start : start + 2000]
            products[start : start + 2000] = np.rint(some[:, pairs[:, 0]] * some[:, pairs[:, 1]] / 2)
        seconds, values = best_time(lambda products=products: scalib_cpa(products, plaintext), 1)
        peer, theirs = [*peer, values[0]], theirs + seconds
    np.testing.assert_allclose(result[0].values, np.hstack(peer), atol=0.01)
    assert result[0].found and result.best_guesses == [KEY[1]]
    return Row(
        f"Second-order CPA, one byte, {shape_text(x)}", ours, "SCALib on ready-made products", theirs, 10
    )


def rank_row(advantage):
    """The peer gets the fewest bins, among the powers of two, that reach the same width."""
    scores, key = np.random.default_rng(0).normal(size=(16, 256)), np.zeros(16, int)
    scores[:, 0] += advantage

    def peer(bins):
        return np.log2(rank_nbin(scores.max() - scores, key, bins, "hist"))

    bins = next((bins for bins in 2 ** np.arange(8, 18) if np.ptp(peer(int(bins))) <= 0.1), 1 << 18)
    ours, (low, high) = measure(lambda: ib.rank_bracket(scores, key, 0.1))
    theirs, (least, _, most) = best_time(lambda: peer(int(bins)))
    assert low <= most and least <= high and high - low <= 0.1
    return Row(
        f"Rank of a 128-bit key near 2^{low:.0f}, to 0.1 bit", ours, f"SCALib, {bins:,} bins", theirs, 2
    )


def program_rows(x, plaintext, groups):
    """From the start of Python to the answer. The peer is a script that maps the same files."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for stem, values in ("x", x), ("narrow", x[:, :300]), ("plaintext", plaintext), ("groups", groups):
            np.save(folder / stem, values)
        labels = f"--y {folder}/groups.npy"
        jobs = [
            (f"ttest {folder}/x.npy {labels} --order 1", "ttest x groups 1"),
            (f"ttest {folder}/x.npy {labels} --order 3", "ttest x groups 3"),
            (f"ttest {folder}/narrow.npy {labels} --order 1 --pairs", "pairs narrow groups"),
            (
                f"cpa {folder}/x.npy --field plaintext={folder}/plaintext.npy --target '{TARGET}'",
                "cpa x plaintext",
            ),
        ]
        for command, script in jobs:
            peak = run_command(command)
            ours, _ = best_time(lambda command=command: run_command(command), 3)
            peer = [sys.executable, __file__, name, *script.split()]
            theirs, _ = best_time(lambda peer=peer: subprocess.run(peer, check=True), 3)
            shown = command.replace(f"{folder}/", "")
            yield Row(f"`infobound {shown}`", Cost(ours, peak), "A script with SCALib", theirs)


def rows(quick):
    x, plaintext, groups = capture(*((3000, 320) if quick else (100_000, 4000)))
    for order, goal in (1, 4), (2, 3), (3, 3):
        yield ttest_row(x, groups, order, goal)
    yield pairs_row(np.ascontiguousarray(x[:, -300:]), groups)
    yield from cpa_rows(x, plaintext)
    yield second_order_row(*((3000, 40) if quick else (100_000,)))
    yield from map(rank_row, [2] if quick else [0.5, 1.5, 2.2])
    yield from program_rows(x, plaintext, groups)


if __name__ == "__main__":
    place, job, *words = sys.argv[1:]
    globals()[f"scalib_{job}"](
        *(int(word) if word.isdigit() else np.load(f"{place}/{word}.npy", "r") for word in words)
    )
