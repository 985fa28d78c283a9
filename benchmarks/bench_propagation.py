"""Belief propagation on table masking, from the traces to the key's scores, beside SCALib's."""

import numpy as np
from harness import Row, best_time, measure
from scalib.attacks import BPState, FactorGraph

import infobound as ib
from infobound.data.targets.ciphers.aes import SBOX
from infobound.leakage.attacks.joint import KeyGraph, Traces
from infobound.models.combined.evidence import Evidence

IN, OUT = "plaintext ^ key", "sbox(plaintext ^ key)"
LEAKS = {
    "ri": "r_in",
    "ro": "r_out",
    "r": "r",
    "xr": f"{IN} ^ r",
    "yr": f"{OUT} ^ r",
    "xi": f"{IN} ^ r_in",
    "yo": f"{OUT} ^ r_out",
}
WEIGHTS = np.bitwise_count(np.arange(256))
KEY = np.arange(16, dtype=np.uint8) * 13


def capture(rows, seed, **given):
    rng = np.random.default_rng(seed)
    widths = {"plaintext": 16, "key": 16, "r": 16, "r_in": 1, "r_out": 1}
    fields = {
        name: rng.integers(256, size=(rows, width), dtype=np.uint8) for name, width in widths.items()
    } | given
    x = ib.Dataset(np.zeros((rows, 1)), fields=fields, target=[f"hw({text})" for text in LEAKS.values()]).y
    return ib.Dataset(x + rng.normal(size=x.shape), fields=fields, target=OUT)


def scalib_key(test):
    """Ten iterations, from the exact likelihoods."""
    lines = ["NC 256", "TABLE sbox", "VAR MULTI ri", "VAR MULTI ro"]
    for i in range(16):
        lines += [
            f"PUB MULTI p{i}",
            f"VAR SINGLE k{i}",
            *(f"VAR MULTI {name}{i}" for name in ("x", "y", *list(LEAKS)[2:])),
        ]
        rules = (
            "x# = p# ^ k#",
            "y# = sbox[x#]",
            "xr# = x# ^ r#",
            "yr# = y# ^ r#",
            "xi# = x# ^ ri",
            "yo# = y# ^ ro",
        )
        lines += ["PROPERTY " + rule.replace("#", str(i)) for rule in rules]
    graph = FactorGraph("\n".join(lines), {"sbox": SBOX.astype(np.uint32)})
    state = BPState(
        graph, len(test), {f"p{i}": test.fields["plaintext"][:, i].astype(np.uint32) for i in range(16)}
    )
    names = ["ri", "ro", *(f"{name}{i}" for name in list(LEAKS)[2:] for i in range(16))]
    for name, sample in zip(names, test.x.read().T, strict=True):
        likelihoods = np.exp(-np.square(sample[:, None] - np.arange(9)) / 2).take(WEIGHTS, axis=1)
        state.set_evidence(name, likelihoods / likelihoods.sum(axis=1, keepdims=True))
    state.bp_loopy(10, initialize_states=True)
    return [state.get_distribution(f"k{i}").argmax() for i in range(16)]


def rows(quick):
    test = capture(100 if quick else 1000, 1, key=KEY.tobytes())
    fits = ib.information_bounds(
        capture(3000, 0), ib.Combined(), test=test, intermediates=list(LEAKS.values())
    ).results

    def ours():
        graph = KeyGraph(Evidence.joined([row.fitted.evidence_ for row in fits]))
        assert all(leads.argmax() == 0 for leads in graph.together((Traces(test.x, test.fields), 1)))

    def peer():
        assert scalib_key(test) == list(KEY)

    job = f"Belief propagation, table masking, 16 bytes, {len(test):,} traces"
    yield Row(job, measure(ours)[0], "SCALib, 10 iterations", best_time(peer, 1)[0], goal=5)
