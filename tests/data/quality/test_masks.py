"""Advice on masks comes from the traces."""

import json
import shlex

import numpy as np
import pytest
from oracles import lab_files

import infobound as ib
from infobound.data.quality.masks import hint_at_shares, mask_advice

pytestmark = pytest.mark.usefixtures("lab")

VALUE = "sbox(plaintext[2] ^ key[2])"


def options(mask):
    return f'--share "{VALUE} ^ masks[{mask}]" --share "masks[{mask}]"'


@pytest.mark.parametrize(("path", "mask"), [("ascad_16.h5", 15), ("ascad_18.h5", 17)])
def test_inspect_and_the_hint_name_the_mask_that_leaks(path, mask):
    assert ib.inspect(path).next_steps[-1][1].endswith(options(mask))
    for target in (None, VALUE, f"hw({VALUE})"):
        data = ib.load(path, target=target)
        assert hint_at_shares(data, data.targets[0]).endswith(options(mask))


def test_a_named_share_that_does_not_leak():
    data = ib.load("ascad_18.h5", target=VALUE)
    hint = hint_at_shares(data, data.targets[0], data.evaluate([f"{VALUE} ^ masks[15]", "masks[15]"]))
    assert f"The shares {VALUE} ^ masks[15], masks[15] do not leak" in hint
    assert hint.endswith(options(17))
    assert hint_at_shares(data, data.targets[0], data.evaluate(shlex.split(options(17))[1::2])) == ""


def test_bounds_gives_the_advice_of_inspect(cli):
    shown = cli(
        "bounds", "ascad_18.h5", "--target", VALUE, "--model", "pooled", *shlex.split(options(15)), "--json"
    )
    conclusion = json.loads(shown.stdout)["conclusion"]
    assert "masks[15] do not leak" in conclusion and options(17) in conclusion


def test_the_mask_and_the_byte_need_not_be_in_their_usual_places():
    data = ib.load("ascad_18.h5", split="train")
    moved = {name: np.roll(data.fields[name], 5, axis=1) for name in ("plaintext", "key", "masks")}
    advice = mask_advice(ib.Dataset(data.x, fields=moved), None)
    assert advice.shares == ["sbox(plaintext[7] ^ key[7]) ^ masks[4]", "masks[4]"]


def test_affine_masking_gets_no_boolean_shares():
    result = ib.inspect("ascad_v2_raw.h5")
    assert "--share" not in str(result.next_steps)
    assert "leak masks[17], masks[18], but not" in result.findings[-1]
    data = ib.load("ascad_v2_raw.h5", target=VALUE)
    assert "--share" not in hint_at_shares(data, data.targets[0])


@pytest.mark.parametrize("seed", range(20))
def test_noise_shows_no_mask(seed):
    _, plaintext, masks, key = lab_files.capture(300, seed=seed)
    noise = np.random.default_rng(seed + 100).normal(size=(300, 200))
    data = ib.Dataset(noise, fields={"plaintext": plaintext, "key": key, "masks": masks})
    assert "none of them shows a leak" in mask_advice(data, None).sentence


def test_static_inputs_give_no_target():
    result = ib.inspect("static.cwp")
    assert (result.next_steps, result.findings[-1][:16]) == ((), "No target varies")
