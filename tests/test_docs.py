"""The manual's examples run as written, and its reference is complete."""

import re
import shlex
from pathlib import Path

import click
import pytest

import infobound as ib
from infobound.cli import COMMANDS, main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIALS = [page for page in PAGES if page.name == "tutorial.md"]  # Whole jobs, of 15 to 60 s a page.


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    """Each Python block, and each infobound command of a shell block."""
    for language, block in re.findall(
        r"^```(python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
    ):
        if language == "python":
            yield block
        else:
            lines = block.replace("\\\n", " ").splitlines()
            yield from (
                shlex.split(line, comments=True)[1:] for line in lines if line.startswith("infobound ")
            )


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=name_of(page), marks=[pytest.mark.study] if page in TUTORIALS else [])
        for page in PAGES
        if any(examples(page))
    ],
)
def test_examples_run(page, cli, sca101, test_data, fashion_mnist, tmp_path, monkeypatch):
    sources = [
        *sca101.glob("lab3_3_*"),
        *sca101.glob("lab4_1_*"),
        test_data / "mnist",
    ]
    for source in sources:
        (tmp_path / source.name).symlink_to(source)
    (tmp_path / "fashion-mnist").symlink_to(fashion_mnist)
    monkeypatch.chdir(tmp_path)
    variables = {}
    for example in examples(page):
        if isinstance(example, str):
            exec(example, variables)
            continue
        redirected = example[-2:-1] == [">"]
        shown = cli(*example[:-2] if redirected else example)
        assert shown.exit_code == 0, f"{example}: {shown.stderr}"
        if redirected:
            Path(example[-1]).write_text(shown.stdout)


@pytest.mark.parametrize("page", TUTORIALS, ids=name_of)
def test_tutorials_use_only_names_and_options_that_exist(page):
    for example in examples(page):
        if isinstance(example, str):
            assert set(re.findall(r"\bib\.(\w+)", example)) <= set(ib.__all__)
            compile(example, name_of(page), "exec")
        else:
            command = main.get_command(click.Context(main), example[0])
            options = {
                option for parameter in command.params for option in parameter.opts + parameter.secondary_opts
            }
            assert {word for word in example if word.startswith("--")} <= options


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_reference_names_every_command_and_public_name():
    reference = (ROOT / "docs/reference.md").read_text()
    assert [name for name in (*COMMANDS, *ib.__all__) if not re.search(rf"`{name}\b", reference)] == []
    assert all(getattr(ib, name).__doc__ for name in ib.__all__)
    assert all(main.get_command(click.Context(main), name).help for name in COMMANDS)
