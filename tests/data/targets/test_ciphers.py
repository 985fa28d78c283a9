"""Each cipher is rebuilt from the parts that targets use, and must give its published test values."""

import numpy as np
import pytest

import infobound as ib
from infobound.data.targets.ciphers import ascon, des, present
from infobound.data.targets.evaluation import evaluate_targets
from infobound.data.targets.keys import key_parts, labels_under_guesses

DES_P = np.array([
    16, 7, 20, 21, 29, 12, 28, 17, 1, 15, 23, 26, 5, 18, 31, 10,
    2, 8, 24, 14, 32, 27, 3, 9, 19, 13, 30, 6, 22, 11, 4, 25,
]) - 1  # fmt: skip


def row(expression, **fields):
    fields = {name: np.frombuffer(value, np.uint8)[None] for name, value in fields.items()}
    return np.array([target.values[0] for target in evaluate_targets(expression, fields)], np.uint8)


def nibble_bits(nibbles):
    return np.unpackbits(nibbles[:, None], axis=1)[:, 4:].ravel()


def run_des(block, key, rounds):
    state = np.unpackbits(np.frombuffer(block, np.uint8))[des.INITIAL]
    for number in rounds:
        unpermuted = np.packbits(state[np.argsort(des.INITIAL)]).tobytes()
        boxed = row(f"des_sbox(des_expand(block) ^ des_round_key(key, {number}))", block=unpermuted, key=key)
        state = np.r_[state[32:], state[:32] ^ nibble_bits(boxed)[DES_P]]
    return np.packbits(np.roll(state, 32)[np.argsort(des.INITIAL)]).tobytes()


def test_des_passes_rivests_test_which_reaches_every_entry():
    block = bytes.fromhex("9474b8e8c73bca7d")
    for step in range(16):
        block = run_des(block, block, range(15, -1, -1) if step % 2 else range(16))
    assert block.hex() == "1b1a2ddb4c642438"


@pytest.mark.parametrize("size", [16, 24])
def test_triple_des_encrypts_decrypts_and_encrypts(size):
    block, key = b"The qufc", bytes.fromhex("0123456789abcdef23456789abcdef01456789abcdef0123")[:size]
    single = triple = block
    for stage, own in enumerate((key[:8], key[8:16], key[16:] or key[:8])):
        single = run_des(single, own, range(15, -1, -1) if stage == 1 else range(16))
        triple = run_des(triple, key, range(16 * stage, 16 * stage + 16))
    assert triple == single and (size == 16 or triple.hex() == "a826fd8ce53b855f")  # As in NIST SP 800-67.
    assert row("des_round_key(key, -1)", key=key).tolist() == row("des_round_key(key, 15)", key=own).tolist()


@pytest.mark.parametrize(
    ("key", "expected"),
    [("00" * 10, "5579c1387b228445"), ("ff" * 10, "e72c46c0f5945049"), ("00" * 16, "96db702a2e6900af")],
)
def test_present_encrypts_zeros(key, expected):
    block, key, places = bytes(8), bytes.fromhex(key), np.r_[np.arange(63) * 4 % 63, 63]
    for number in range(31):
        boxed = row(f"present_sbox(nibbles(block) ^ present_round_key(key, {number}))", block=block, key=key)
        block = np.packbits(nibble_bits(boxed)[places]).tobytes()
    last = row("nibbles(block) ^ present_round_key(key, -1)", block=block, key=key)
    assert "".join(f"{nibble:x}" for nibble in last) == expected
    assert present.INV_SBOX[present.SBOX].tolist() == list(range(16))


def test_ascons_sbox_on_columns_equals_its_formula_on_words():
    state = np.random.default_rng(0).integers(256, size=(20, 5, 8), dtype=np.uint8)
    a, b, c, d, e = state.swapaxes(0, 1)
    words = [
        e & b ^ d ^ c & b ^ c ^ b & a ^ b ^ a,
        e ^ d & c ^ d & b ^ d ^ c & b ^ c ^ b ^ a,
        ~(e & d ^ e ^ c ^ b),
        e & a ^ e ^ d & a ^ d ^ c ^ b ^ a,
        e & b ^ e ^ d ^ b & a ^ b,
    ]
    fields = {"iv": a, "key": np.hstack([b, c]), "nonce": np.hstack([d, e])}
    text = "ascon_sbox(ascon_columns(iv) << 4 | ascon_columns(key) << 2 | ascon_columns(nonce))"
    found = evaluate_targets(text, fields)
    np.testing.assert_array_equal(
        np.array([each.values for each in found]).T, ascon.columns(np.hstack(words))
    )
    assert key_parts(found[7], fields)[0].guesses == 4


@pytest.mark.parametrize(
    ("function", "order", "iv", "rate", "tag"),
    [
        ("ascon_columns", "big", 0x80400C0600000000, 1, "e355159f292911f794cb1432a0103a8a"),
        ("ascon_nist_columns", "little", 0x00001000808C0001, 2, "4427d64b8e1e1451fc445960f0839bb0"),
    ],
)
def test_each_version_of_ascon_gives_its_tag_for_an_empty_message(function, order, iv, rate, tag):
    places = range(63, -1, -1) if order == "big" else range(64)

    def permuted(words):
        for number in range(12):
            words[2] ^= 0xF0 - 15 * number
            boxed = row(
                f"ascon_sbox({function}(s))", s=b"".join(word.to_bytes(8, order) for word in words)
            ).tolist()
            words = [
                sum((v >> 4 - at & 1) << place for v, place in zip(boxed, places, strict=True))
                for at in range(5)
            ]
            words = [
                word ^ ((word << 64 | word) >> a ^ (word << 64 | word) >> b) % 2**64
                for word, (a, b) in zip(words, [(19, 28), (61, 39), (1, 6), (10, 17), (7, 41)], strict=True)
            ]
        return np.array(words, object)

    key = np.array([int.from_bytes(bytes(range(at, at + 8)), order) for at in (0, 8)], object)
    state = permuted([iv, *key, *key])
    state[3:] ^= key
    state[[0, 4]] ^= np.array([1 << places[0], 1 << places[-1]], object)  # The padding, and the domain's bit.
    state[rate : rate + 2] ^= key
    assert b"".join(word.to_bytes(8, order) for word in permuted(state)[3:] ^ key).hex() == tag


RNG = np.random.default_rng(0)
FIELDS = {
    **dict(zip(["p", "key"], RNG.integers(256, size=(2, 3000, 8), dtype=np.uint8), strict=True)),
    **dict(zip(["u", "v", "q_key"], RNG.integers(3329, size=(3, 3000)), strict=True)),
    "word": RNG.integers(1 << 16, size=3000),
    "small_key": np.full(3000, 0x42),
    "signed_key": RNG.integers(-2, 3, size=3000),
    "box": np.broadcast_to(RNG.permutation(1024), (3000, 1024)),
}


@pytest.mark.parametrize(
    ("expression", "guesses", "law"),
    [
        ("hw(des_sbox(des_expand(p) ^ des_round_key(key, 0)))[3]", 64, "binomial"),
        ("present_sbox(nibbles(p) ^ nibbles(key))[5]", 16, "uniform"),
        ("present_sbox((p[0] ^ key[0]) & 15)", 16, "uniform"),
        ("sbox(p[0] ^ key[0]) & 1", 256, "uniform"),
        ("hw((p[0] + key[0]) % 256)", 256, "binomial"),
        ("hw(word ^ small_key)", 65536, "binomial"),
        ("box((word ^ small_key) % 1024)", 1024, "uniform"),
        ("hw(u * q_key % 3329)", 3329, None),
        ("hw(u * signed_key % 3329)", 3329, None),
    ],
)
def test_a_key_part_has_as_many_guesses_as_the_target_tells_apart(expression, guesses, law):
    (target,) = evaluate_targets(expression, FIELDS)
    (part,) = key_parts(target, FIELDS)
    assert (part.guesses, target.law and target.law.name) == (guesses, law)
    labels = labels_under_guesses(part, {name: values[:40] for name, values in FIELDS.items()})
    np.testing.assert_array_equal(labels[:, 0], target.values[:40])
    assert np.unique(labels, axis=1).shape[1] == guesses


def test_a_sum_of_residues_is_uniform():
    (target,) = evaluate_targets("(u - v) % 3329", FIELDS | {"u": np.r_[3328, FIELDS["u"][1:]]})
    assert (target.law.name, len(target.law.classes)) == ("uniform", 3329)


def test_a_users_table_and_a_short_name():
    table = bytes(RNG.permutation(256).astype(np.uint8))
    data = ib.Dataset(
        np.zeros((3000, 1)),
        fields={"p": FIELDS["p"], "mine": table},
        target=["out = mine(p[:2])", "low=p[0] & 1"],
    )
    assert [target.name for target in data.targets] == ["out[0]", "out[1]", "low"]
    assert data.targets[1].values.tolist() == [table[byte] for byte in FIELDS["p"][:, 1]]
    assert data.targets[1].expression == "mine(p[1])"


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("p(key[0])", "differs between rows"),
        ("box(word)", "box takes 0 to 1023"),
        ("des_sbox(p[0])", "takes 8 values"),
        ("nibbles(p ^ key)", "whole field"),
        ("present_round_key(key, 0)", "10 or 16 bytes"),
        ("a=b=p", "Cannot read"),
    ],
)
def test_misuse_gets_a_message(expression, message):
    with pytest.raises(ib.DataError, match=message):
        evaluate_targets(expression, FIELDS)


def test_a_present_key_of_ten_bytes_is_a_constant_and_is_split_into_nibbles():
    fields = {"plaintext": np.zeros((30, 8), np.uint8), "key": np.full(10, 0x25, np.uint8)}
    data = ib.Dataset(np.zeros((30, 2)), fields=fields)
    assert data.replace(target="present_sbox(nibbles(plaintext)[0] ^ nibbles(key)[0])").y.tolist() == [6] * 30
    with pytest.raises(ib.DataError, match=r"gets 37.*nibbles\(key\)"):
        data.replace(target="present_sbox(plaintext[0] ^ key[0])")
