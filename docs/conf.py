"""The manual as a site: these pages, and a reference that is generated from the docstrings and the commands."""

import re

import infobound

project, release = "infobound", infobound.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_click"]
html_theme, html_title = "furo", f"infobound {release}"
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints, autodoc_member_order = "none", "bysource"
autodoc_inherit_docstrings = False

ENTRY = re.compile(r"([a-z_]\w*(?:, [a-z_]\w*)*): (.*)")


def as_lists(_app, _what, _name, _value, _options, lines):
    """Our docstrings are plain text, with a line "name: meaning" for each argument. That becomes a list."""
    converted, in_list, in_example = [], False, False
    for line in lines:
        in_example = line.startswith(">>>") or (in_example and bool(line))
        if not in_example:
            line = re.sub(
                r"`[^`]*`|[*|]|_\b", lambda found: found[0] if found[0][0] == "`" else "\\" + found[0], line
            )
        if not in_example and (entry := ENTRY.fullmatch(line)):
            converted += [""] * (not in_list) + [f"- **{entry[1]}**: {entry[2]}"]
            in_list = True
        elif in_list and line.startswith(" "):
            converted.append(f"  {line.strip()}")
        else:
            converted += [""] * in_list + [line if in_example else line.strip()]
            in_list = False
    lines[:] = converted


def generate(_app, name, source):
    """The page of the API lists every public name."""
    if name != "api":
        return
    for public in sorted(infobound.__all__, key=str.lower):
        value = getattr(infobound, public)
        kind = "class" if isinstance(value, type) else "function" if callable(value) else "module"
        if not public.startswith("_"):
            path = value.__name__ if kind == "module" else f"infobound.{public}"
            members = (
                ""
                if kind == "function"
                else "   :members:\n" + "   :imported-members:\n" * (kind == "module")
            )
            source[0] += f"\n## {public}\n\n```{{eval-rst}}\n.. auto{kind}:: {path}\n{members}```\n"


def setup(app):
    app.connect("autodoc-process-docstring", as_lists)
    app.connect("source-read", generate)
