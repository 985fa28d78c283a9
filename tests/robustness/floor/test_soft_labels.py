import csv

import infobound as ib


def test_the_table_holds_no_control_character_and_no_formula(tmp_path):
    names = ["\x1b[2Jred\r\n", "\t=1+1", "=2", "caf\u00e9\u202e"]
    floor = ib.loss_floor(ib.Dataset([[0], [1], [2], [3]], names), ib.Threat("l2", 0.5))
    floor.soft_labels.save(tmp_path / "soft.csv")
    with (tmp_path / "soft.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert all(cell.isprintable() for row in rows for cell in row)
    assert [row[1] for row in rows[1:]] == [r"\x1b[2Jred\r\n", r"\t=1+1", "'=2", "caf\u00e9\\u202e"]
