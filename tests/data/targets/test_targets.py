import itertools
import math
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import data as oracle

import infobound as ib
from infobound.data.targets import evaluation as targets
from infobound.data.targets.evaluation import evaluate_targets
from infobound.data.targets.keys import key_parts, labels_under_guesses
from infobound.data.targets.parser import fields_used
from infobound.errors import DataError

RANDOM = np.random.default_rng(0)
FIELDS = {name: RANDOM.integers(0, 256, (30, 16), np.uint8) for name in ("plaintext", "ciphertext", "key")}
FIELDS["m"] = RANDOM.integers(0, 256, 30, np.uint8)


def by_python(expression, fields=FIELDS):
    rows = ({name: values[row].tolist() for name, values in fields.items()} for row in range(30))
    return [oracle.evaluate_row(expression, row) for row in rows]


def one(expression, fields=FIELDS):
    (target,) = evaluate_targets(expression, fields)
    return target


def compound(inner):
    return st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("^&|+-*"), inner),
        st.builds("{} {} {}".format, inner, st.sampled_from("^&|+-"), inner),
        st.builds("({} {} {})".format, inner, st.sampled_from(["<<", ">>", "%"]), st.integers(1, 9)),
        st.builds("{}(({}) & 255)".format, st.sampled_from(["hw", "sbox", "inv_sbox"]), inner),
    )


@settings(max_examples=200)
@given(
    st.recursive(st.sampled_from(["m", "key[3]", "plaintext[-1]", "200", "0x1ff"]), compound, max_leaves=5)
)
def test_arithmetic_equals_pythons(expression):
    expression = f"({expression} ^ m) % 65536"
    target = one(expression)
    assert target.values.tolist() == by_python(expression) == by_python(target.expression)
    assert one(target.expression).name == target.name


@pytest.mark.parametrize(
    "expression", ["m + key[0]", "m - key[0]", "m << 8 | key[0]", "m * 3", "hw(m << 40)"]
)
def test_bytes_never_wrap(expression):
    assert one(expression).values.tolist() == by_python(expression)


def test_an_unindexed_field_means_every_byte():
    found = evaluate_targets("HW(sbox(plaintext^key) ^ m)", FIELDS)
    assert [target.name for target in found] == [
        f"hw(sbox(plaintext[{i}] ^ key[{i}]) ^ m)" for i in range(16)
    ]
    assert all(target.values.tolist() == by_python(target.expression) for target in found)


def test_slices_and_lists_choose_bytes():
    names = [target.name for target in evaluate_targets("sbox(key)[1:6:2, 15]", FIELDS)]
    assert names == [f"sbox(key[{byte}])" for byte in (1, 3, 5, 15)]
    assert one("hd(key[0], m)").name == "hw(key[0] ^ m)"


def test_last_round_of_the_standards_example():
    def block(text):
        return np.frombuffer(bytes.fromhex(text), np.uint8)[None]

    fields = {
        "key": block("000102030405060708090a0b0c0d0e0f"),
        "ciphertext": block("69c4e0d86a7b0430d8cdb78070b4c55a"),
    }
    state = evaluate_targets("inv_shift_rows(inv_sbox(ciphertext ^ last_key))", fields)
    assert bytes(int(target.values[0]) for target in state).hex() == "bd6e7c3df2b5779e0b61216e8b10b689"


def test_the_dpa_contest_target_in_both_spellings(test_data):
    path, written = (
        test_data / "traces/dpa_v2_sub.ets",
        "hw(inv_sbox(ciphertext[9] ^ last_key[9]) ^ ciphertext[13])",
    )
    given = ib.load(path, target=written, fields={"last_key": "539fb188407e2b3f2d5a245f50febee1"})
    every = ib.load(path, target="hw(inv_sbox(ciphertext ^ last_key) ^ shift_rows(ciphertext))")
    assert given.targets[0].name == written
    assert given.y[:30].tolist() == by_python(written, given.fields)
    assert np.array_equal(every.y[:, 9], given.y)


@pytest.mark.parametrize(
    ("expression", "name", "classes"),
    [
        ("sbox(plaintext[0] ^ key[0])", "uniform", 256),
        ("hw(sbox(plaintext[0] ^ key[0]) ^ m)", "binomial", 9),
        ("hw(inv_sbox(ciphertext[0] ^ last_key[0]) ^ ciphertext[0])", "binomial", 9),
        ("m << 8 | key[1]", "uniform", 65536),
        ("hw(m << 8 | key[1])", "binomial", 17),
        ("m & 15", "uniform", 16),
        ("m % 3", "implied", 3),
    ],
)
def test_named_laws(expression, name, classes):
    law = one(expression).law
    assert (law.name, law.classes.tolist()) == (name, list(range(classes)))
    assert math.isclose(law.probabilities.sum(), 1)


@pytest.mark.parametrize(
    "expression", ["hw(a & b)", "hw(a) - hw(b)", "sbox(a) ^ a", "(a ^ b) & a", "a & 7 ^ b % 13"]
)
def test_laws_equal_a_count_over_all_inputs(expression):
    code = compile(expression, "", "eval")
    counts = Counter(
        oracle.evaluate_row(code, {"a": a, "b": b}) for a, b in itertools.product(range(256), repeat=2)
    )
    law = one(expression, {"a": FIELDS["m"], "b": FIELDS["key"][:, 0]}).law
    assert law.classes.tolist() == sorted(counts)
    assert law.probabilities * 65536 == pytest.approx([counts[value] for value in sorted(counts)], rel=1e-12)


def test_no_law_where_none_can_be_derived():
    assert one("(m ^ key[0] ^ key[1]) & m").law is None
    assert one("t", {"t": np.array([-1, 1])}).law is None


def test_fields_of_any_type():
    for dtype in (np.float64, np.int64, ">u2"):
        target = one("hw(sbox(m))", {"m": FIELDS["m"].astype(dtype)})
        assert (target.values.tolist(), target.law.name) == (by_python("hw(sbox(m))"), "binomial")
    assert one("kind", {"kind": np.array(["a", "b"])}).values.tolist() == ["a", "b"]
    with pytest.raises(DataError, match=r"1\.5 at row 1"):
        one("hw(m)", {"m": np.array([1, 1.5])})


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("__import__('os').system('true')", "Cannot read"),
        ("m.real", "Cannot read"),
        ("m # ^ key[0]", "Cannot read"),
        ("[m for m in key]", "not allowed"),
        ("m ** 9", "not allowed"),
        ("", "Cannot read"),
        ("hw(m", "never closed"),
        ("m << 999999999999", "62 bits"),
        ("m" + " * m" * 20, "62 bits"),
        ("m + " + "9" * 30, "62 bits"),
        ("m >> -1", "negative"),
        ("m % 0", "zero"),
        ("m % (m - m)", "zero"),
        ("hw(" * 150 + "m" + ")" * 150, "nested too deeply"),
        ("m" + "^m" * 900, "nested too deeply"),
        ("m" + " " * 2000, "limit is 2,000"),
        ("m << 16", "16 bits"),
        ("sbox(m + 256)", "takes bytes"),
        ("hw(m - 300)", "negative"),
        ("key[16]", "0:16"),
        ("key[0:17]", "0:16"),
        ("key[m]", "positions 0:16"),
        ("key ^ plaintext[:3]", "16 values a row"),
        ("plaintxt[0]", "Did you mean 'plaintext'"),
        ("sobx(m)", "Did you mean 'sbox'"),
        ("hw(m, m)", "takes 1"),
        ("shift_rows(m)", "16 values"),
        ("round_key(key, 11)", "0 to 10"),
        ("3 + 4", "reads no field"),
        ("key" + "[:,:,:,:]" * 50, "more than 1,024"),
    ],
)
def test_bad_expressions_get_a_message(expression, message):
    with pytest.raises(DataError, match=message):
        evaluate_targets(expression, FIELDS)


def test_blocks_of_different_ranges_join(monkeypatch):
    monkeypatch.setattr(targets, "spans", lambda count, _: [slice(row, row + 1) for row in range(count)])
    assert one("m * 3 - 200").values.tolist() == by_python("m * 3 - 200")


def test_memory_stays_near_the_size_of_the_labels():
    rows = 4_000_000
    fields = {"p": np.broadcast_to(FIELDS["key"][:1], (rows, 16))}
    tracemalloc.start()
    evaluate_targets("hw(sbox((p[0] + p[1]) % 256))", fields)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * rows


def test_labels_under_every_guess_of_a_key_byte():
    expression = "hw(sbox(plaintext[2] ^ key[2]) ^ m)"
    (part,) = key_parts(*evaluate_targets(expression, FIELDS), FIELDS)
    assert (str(part.leaf), part.guesses, fields_used(expression)) == (
        "key[2]",
        256,
        ("plaintext", "key", "m"),
    )
    labels = labels_under_guesses(part, FIELDS)
    for difference in (0, 1, 255):
        assert labels[:, difference].tolist() == by_python(
            expression, FIELDS | {"key": FIELDS["key"] ^ difference}
        )
    (part,) = key_parts(*evaluate_targets("ciphertext[1] ^ last_key[1]", FIELDS), FIELDS)
    assert str(part.leaf) == "round_key(key, 10)[1]"
