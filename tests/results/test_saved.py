import json
from pathlib import Path

import pytest
from example_results import hostile, ordinary
from hypothesis import given
from hypothesis import strategies as st

import infobound as ib
from infobound.results.result import collection_json
from infobound.results.saved import load_results

SAMPLE = Path(__file__).parents[1] / "stored/0.1.0/results/example.json"


@pytest.mark.parametrize("make", [ordinary, hostile])
def test_a_saved_result_reads_and_saves_as_the_original(tmp_path, make):
    original = make()
    original.save(tmp_path / "saved.json")
    loaded = ib.load_result(tmp_path / "saved.json")
    assert (loaded.kind, loaded.unit, loaded.conclusion) == ("example", "bit", original.conclusion)
    assert loaded.to_json() == original.to_json()
    assert repr(loaded) == repr(original)
    assert loaded._repr_html_() == original._repr_html_()


def test_the_stored_sample_of_format_1_still_reads():
    result = ib.load_result(SAMPLE)
    assert result.version == "0.1.0"
    assert result.records()[0]["pi"]["value"] == 1.17342
    assert result.view().limits[0].limit == ib.Limit(1.138381, "confidence", "any model on 10 samples", 0.95)
    assert len(result.plot().subfigs) == 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_redirected_by_powershell_reads(tmp_path, encoding):
    (tmp_path / "saved.json").write_text(SAMPLE.read_text() + "\r\n", encoding=encoding)
    assert repr(ib.load_result(tmp_path / "saved.json")) == repr(ib.load_result(SAMPLE))


def test_several_results_are_one_object(tmp_path):
    (tmp_path / "both.json").write_text(collection_json([ordinary(), hostile()]))
    assert list(map(repr, load_results(tmp_path / "both.json"))) == [repr(ordinary()), repr(hostile())]
    with pytest.raises(ib.DataError, match=r"holds 2 results.*load_results"):
        ib.load_result(tmp_path / "both.json")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "not one whole JSON object"),
        (lambda text: text[:500], "not one whole JSON object"),
        (lambda text: "[" * 100_000, "not one whole JSON object"),
        (lambda text: "[1]", "not a saved result"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2.*Upgrade"),
        (lambda text: text.replace('"view"', '"vue"'), "damaged: it lacks 'view'"),
        (lambda text: text.replace('"confidence"', '"certain"'), "damaged: .* one of exact.* not 'certain'"),
        (lambda text: text.replace("1.138381", '"1.1"'), "damaged.* in place of a number"),
        (lambda text: text.replace("1.138381", "NaN"), "damaged"),
        (lambda text: text.replace('"pooled", 2500,', ""), "damaged.*Table"),
    ],
)
def test_a_damaged_or_newer_file_gets_a_message(tmp_path, damage, message):
    (tmp_path / "saved.json").write_text(damage(SAMPLE.read_text()))
    with pytest.raises(ib.DataError, match=message):
        ib.load_result(tmp_path / "saved.json")


def test_a_missing_file_gets_a_message(tmp_path):
    with pytest.raises(ib.DataError, match=r"Cannot read .*absent\.json"):
        ib.load_result(tmp_path / "absent.json")


def places(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 2)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@given(st.integers(0, 10**6), st.sampled_from([None, True, -1, 1e300, 10**400, "", "text", [], [[]], {}]))
def test_any_one_wrong_value_gets_a_message_or_still_shows(tmp_path_factory, position, value):
    stored = json.loads(SAMPLE.read_text())
    candidates = list(places(stored))
    node, key = candidates[position % len(candidates)]
    node[key] = value
    path = tmp_path_factory.mktemp("saved") / "saved.json"
    path.write_text(json.dumps(stored))
    try:
        result = ib.load_result(path)
    except ib.DataError as error:
        assert str(path) in str(error)
    else:
        assert result.conclusion.split(":")[0] in repr(result)
