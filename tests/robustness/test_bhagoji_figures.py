import runpy
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples" / "bhagoji_figures.py"


def test_each_figure_is_drawn_or_says_what_it_lacks(test_data, tmp_path, monkeypatch, capsys):
    arguments = ["--quick", "--out", tmp_path, "--mnist", test_data / "mnist"]
    arguments += ["--cifar10", test_data / "cifar10" / "cats_and_horses.bin", "1", "3", "4", "5", "8"]
    monkeypatch.setattr(sys, "argv", [SCRIPT.name, *map(str, arguments)])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert sorted(path.stem[-1] for path in tmp_path.glob("*.png")) == ["1", "3", "4", "8"]
    assert "Figure 5 needs an image set" in capsys.readouterr().out
