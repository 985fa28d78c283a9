import csv

import pandas as pd
import pytest
from example_results import ordinary, showing

from infobound.report.tables import write_csv
from infobound.results.views import Column, Table


def test_tables_and_limits_read_back_as_one_sheet_at_full_precision(tmp_path):
    write_csv(ordinary(), tmp_path / "out.csv")
    sheet = pd.read_csv(tmp_path / "out.csv")
    assert list(sheet["table"]) == ["Models", "Models", "Folds", "Limits", "Limits"]
    assert list(sheet["model"][:3]) == ["pooled", "lr1", "lr1"]
    assert list(sheet["PI (bit)"][:2]) == [1.173421, -0.00312]
    assert (list(sheet["SE"][:2]), list(sheet["SE.1"][:2])) == ([0.0213, 3.2e-7], [0.0207, 0.02])
    limit = sheet.loc[3, ["limit", "value", "guarantee", "level", "covers"]]
    assert list(limit) == ["MI at least (bit)", 1.138381, "confidence", 0.95, "any model on 10 samples"]


def test_the_rows_of_several_results_stay_apart(tmp_path):
    write_csv([ordinary(), ordinary()], tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")["result"]) == [1] * 5 + [2] * 5


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        (" -2+3", "' -2+3"),
        ("+A1", "'+A1"),
        ("a;=1+1", "a;'=1+1"),
        ("\t=1", "\\t=1"),
        ("-3", "-3"),
        ('é, "quoted"', 'é, "quoted"'),
    ],
)
def test_users_text_never_becomes_a_formula(tmp_path, text, written):
    write_csv(showing(tables=[Table(text, [Column(text)], [[text]])]), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [["table", written], [written, written]]
