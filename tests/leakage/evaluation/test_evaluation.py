import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
from oracles import captures

import infobound as ib
from infobound.leakage.findings import Kind

KEY = captures.KEY.tobytes().hex()


def capture(rows=3000, gain=1.0, one_key=False, seed=0, leak=captures.HW):
    rng = np.random.default_rng(seed)
    plaintext = captures.random_bytes(rng, rows, 16)
    key = captures.KEY if one_key else captures.random_bytes(rng, rows, 16)
    x = rng.normal(size=(rows, 20))
    x[:, :16] += gain * leak[captures.SBOX[plaintext ^ key]]
    return {"traces": x, "plaintext": plaintext, "key": key}


def dataset(arrays, *dropped):
    return ib.Dataset(
        arrays["traces"], fields={name: arrays[name] for name in arrays.keys() - {"traces", *dropped}}
    )


def test_random_keys_get_the_attack_that_rank_measures():
    data = dataset(capture())
    result = ib.evaluate(data, "pooled")
    alone = ib.key_rank(data.replace(target="hw(sbox(plaintext ^ key))"), "pooled", poi=10)
    assert result.attack.full_key.traces_measured == pytest.approx(alone.full_key.traces_measured, rel=0.2)
    assert (
        f"{result.attack.full_key.traces_measured} traces were enough to find the key, in 90% of"
        in result.conclusion
    )
    assert [part.kind for part in result.parts] == ["snr", "bounds", "curve", "rank"]


def test_the_command_records_its_inputs_and_keeps_the_key_out_of_every_output(cli, tmp_path):
    arrays, page = capture(600, one_key=True), tmp_path / "page.html"
    np.save(tmp_path / "traces.npy", arrays["traces"])
    np.save(tmp_path / "plain.npy", arrays["plaintext"])
    fields = "--field", f"plaintext={tmp_path / 'plain.npy'}", "--field", f"key={KEY}"
    shown = cli(
        "evaluate", tmp_path / "traces.npy", *fields, "--about", "Device=<b>7</b>", "--json", "--report", page
    )
    document, html = json.loads(shown.stdout), page.read_text()
    digests = {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in tmp_path.glob("*.npy")}
    assert document["settings"]["sha256"] == digests and all(digest in html for digest in digests.values())
    assert document["summary"]["leaks"] and document["summary"]["traces_to_break"] < 100
    assert "&lt;b&gt;7" in html and html.index("Does it leak?") < html.index("Correlation power analysis")
    assert KEY not in shown.stdout + html and ">2b<" not in html
    assert {part["best_guess"] for part in document["parts"][-1]["results"]} == {None}
    (tmp_path / "saved.json").write_text(shown.stdout)
    assert [part.kind for part in ib.load_result(tmp_path / "saved.json").parts] == [
        "snr",
        "bounds",
        "curve",
        "cpa",
    ]


def test_without_a_key_it_is_found_first():
    result = ib.evaluate(dataset(capture(600, one_key=True), "key"), "pooled")
    assert all(each.lower.value > 0.3 for each in result.bounds.targets)
    assert any("correlation attack found" in note for note in result.notes)


def test_trying_several_families_divides_the_chance_of_a_miss():
    arrays = capture(1500)
    arrays["ciphertext"] = captures.random_bytes(np.random.default_rng(1), 1500, 16)
    result = ib.evaluate(dataset(arrays), "pooled")
    assert (len(result.bounds.targets), len(result.passed_over)) == (16, 12)
    assert result.bounds.lower.level == pytest.approx(
        1 - 0.05 * 16 / (2 * (12 * 16 + 15))
    )  # As weights or as bytes.


def test_a_second_plan_halves_the_chance_of_a_miss():
    data = ib.Simulation(bits=2, shares=2, snr=10).sample(600)
    result = ib.evaluate(data.replace(target="secret"), "pooled", confidence=0.9)
    assert [each.lower.level for each in (result.bounds, *result.other_bounds)] == pytest.approx([0.95] * 2)


def test_stored_shares_of_an_sbox_output_are_used_to_attack_the_key():
    result = ib.evaluate(ib.Simulation(aes=True, byte=3, shares=2, snr=20).sample(1500))
    assert result.bounds.summary.target == "sbox(plaintext[3] ^ key[3])" and result.attack is not None
    assert Kind.UNUSED_MASK not in [each.kind for each in result.diagnostics]  # `masks` repeats a share.


def test_the_t_test_keeps_to_the_confidence():
    rng = np.random.default_rng(0)
    y, x = rng.integers(2, size=4000), rng.normal(size=(4000, 5))
    x[:, 0] += (3.9 - ib.ttest(ib.Dataset(x, y)).values[0, 0]) / 4000**0.5 * 2 * (1 - y)
    usual, strict = (ib.evaluate(ib.Dataset(x, y), "pooled", confidence=level) for level in (0.95, 0.99999))
    assert (usual.leaks, strict.leaks) == (True, False)
    assert strict.ttest.settings["confidence"] == pytest.approx(1 - 1e-5 / 4, abs=1e-12)


def test_unknown_masks_are_broken_and_no_least_count_is_promised():
    result = ib.evaluate(captures.masked(np.random.default_rng(0), 12_000, 41, gain=2))
    facts = dict(result.view().facts)
    assert "higher order" in facts["Does it leak?"] and facts["What does an attack need?"].startswith(
        "Not known"
    )
    assert result.attack.recovery().what == "key[0]"


def test_fixed_against_random_gets_a_t_test():
    rng = np.random.default_rng(0)
    fixed, plaintext = rng.random(2000) < 0.5, captures.random_bytes(rng, 2000, 16)
    plaintext[fixed] = 0
    result = ib.evaluate(
        ib.Dataset(rng.normal(size=(2000, 9)) + fixed[:, None] / 2, fields={"plaintext": plaintext})
    )
    assert result.ttest.leaks and result.bounds.lower.value > 0.2


def test_bare_traces_get_a_message():
    with pytest.raises(ib.DataError, match="nothing to evaluate"):
        ib.evaluate(ib.Dataset(np.random.default_rng(0).normal(size=(100, 5))))


@pytest.mark.study
def test_a_hardware_aes_is_told_from_its_fields(test_data):
    result = ib.evaluate(ib.load(test_data / "traces/dpa_v2_sub.ets"), "auto")
    assert result.tried[0] == "the register changes of AES's last round"
    assert (
        sum(each.lower.value > 0 and each in result.bounds.limited for each in result.bounds.targets[:16])
        >= 14
    )
    assert result.attack.recovery().what == "the key"


@pytest.mark.parametrize("apart", [False, True])
def test_a_wrong_key_voids_the_limits_and_does_not_give_the_right_one_away(apart):
    wrong = dataset(capture(one_key=True, seed=1) | {"key": captures.KEY[::-1]})
    result = ib.evaluate(dataset(capture()), test=wrong) if apart else ib.evaluate(wrong)
    assert result.conclusion.startswith("The stated key is probably wrong")
    facts = dict(result.view().facts)
    assert "at most" not in facts["How much?"] and facts["Does it leak?"].startswith(
        "Yes, but under another key"
    )
    assert "wrong_key" in {finding.kind for finding in result.diagnostics}
    assert result.attack_traces is None and result.bounds.upper is None and result.curve is None
    assert all(each.upper is None for each in (*result.bounds.targets, *result.bounds.results))
    for part in result, *result.parts:
        assert "0x2b" not in repr(part) + json.dumps(part.to_dict())
        assert all(record.get("fits_better") is None for record in part.records())


def test_test_traces_that_were_not_used_are_not_claimed():
    first, second = (dataset(capture(600, one_key=True, seed=seed), "key") for seed in (0, 1))
    facts = dict(ib.evaluate(first, test=second).view().facts)
    assert "to test" not in facts["Traces"] and "were not used" in facts["What looks wrong?"]


BITS = np.arange(256)[:, None] >> np.arange(8) & 1
OTHER_LEAKS = {
    "bits that cancel": BITS @ [1, -1, 1, -1, 1, -1, 1, -1],
    "a product of bits": 3 * (BITS[:, :4].sum(axis=1) % 2 ^ BITS[:, 7]),
}


@pytest.mark.parametrize(
    "name, one_key", [("bits that cancel", False), ("a product of bits", False), ("bits that cancel", True)]
)
def test_a_leak_that_is_no_hamming_weight_is_found(name, one_key):
    result = ib.evaluate(dataset(capture(6000, one_key=one_key, leak=OTHER_LEAKS[name])), "auto")
    assert result.settings["targets"] == ["first_sbox=sbox(plaintext ^ key)"]
    assert result.conclusion.startswith("The device leaks")
    assert all(each.lower.value > 0.1 for each in result.bounds.targets)
    assert result.attack.recovery().what == "the key"


def test_one_key_is_found_through_its_low_bits():
    result = ib.evaluate(dataset(capture(one_key=True, leak=BITS[:, :3] @ [2, 1, 0.3])), "pooled")
    assert result.attack.recovery().what == "the key" and result.attack.recovery().traces < 1000


def test_a_wrong_key_is_noticed_where_the_bits_cancel():
    arrays = capture(one_key=True, leak=OTHER_LEAKS["bits that cancel"]) | {"key": captures.KEY[::-1]}
    assert ib.evaluate(dataset(arrays), "auto").conclusion.startswith("The stated key is probably wrong")


def test_a_wrong_key_leads_the_verdict_if_only_the_bounds_notice_it():
    result = ib.evaluate(dataset(capture(600, one_key=True) | {"key": captures.KEY[::-1]}), "pooled")
    assert replace(result, attack=None).conclusion.startswith("The stated key is probably wrong")


@pytest.mark.parametrize("seed", range(3))
def test_any_function_of_the_plaintext_neither_earns_credit_nor_disputes_the_key(seed):
    arrays = capture(one_key=True, gain=0, seed=seed)
    arrays["traces"][:, :16] += np.random.default_rng(seed).normal(0, 1.4, 256)[arrays["plaintext"]]
    result = ib.evaluate(dataset(arrays), "auto")
    assert all(each.lower.value == 0 for each in result.bounds.targets)
    assert "cannot be told from the plaintext" in dict(result.view().facts)["Does it leak?"]
    assert result.conclusion.startswith("Inconclusive: the traces depend on the plaintext")


def test_a_key_that_is_partly_found_is_withheld_too():
    arrays = capture(600, one_key=True)
    arrays["traces"][:, 15] = arrays["traces"][::-1, 19]
    result = ib.evaluate(dataset(arrays, "key"))
    assert result.attack.recovery().what == "15 of the 16 key parts"
    assert "2b 7e" not in repr(result) and {row["best_guess"] for row in result.attack.records()} == {None}


def test_the_least_traces_cover_what_a_weight_leaves_out():
    leak = 0.3 * OTHER_LEAKS["bits that cancel"] + 0.06 * captures.HW
    data = dataset(capture(20_000, leak=leak))
    result = ib.evaluate(data.replace(target="hw(sbox(plaintext[0] ^ key[0]))"), "auto")
    needed = ib.key_rank(data.replace(target="sbox(plaintext[0] ^ key[0])"), "bits")[0].traces_measured
    capacity = np.log2(1 + leak.var()) / 2
    assert result.bounds.attack_traces.value > 3 * needed
    assert 6.73 / capacity < result.attack_traces.value < needed


def test_a_plaintext_that_leaks_under_one_key_does_not_pass_for_other_bits():
    arrays = capture(one_key=True, gain=0)
    arrays["traces"][:, :16] += 3 * captures.HW[arrays["plaintext"]]
    assert ib.evaluate(dataset(arrays), "pooled").settings["targets"] == [
        "first_sbox=hw(sbox(plaintext ^ key))"
    ]


@pytest.mark.parametrize(
    "fields, test_fields, cause",
    [
        ({"plaintext": np.zeros((300, 16), np.uint8), "key": captures.KEY}, None, "hardly vary"),
        ({"plaintext": np.arange(4800).reshape(300, 16)}, None, "takes bytes"),
        ({}, ("key",), "test traces do not give"),
    ],
)
def test_fields_that_give_no_target_are_named(fields, test_fields, cause):
    test = test_fields and dataset(capture(300, seed=1), *test_fields)
    with pytest.raises(ib.DataError, match=cause):
        ib.evaluate(dataset(capture(300) | fields), test=test)
