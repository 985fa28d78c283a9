"""The command line as a result records it. Results get passed around, so it holds no key."""

import re
from collections.abc import Sequence
from typing import Any

from infobound.cli.files import names_a_path
from infobound.runtime import shell

SECRET_OPTIONS = ("--field", "--test-field", "--key")


def recorded_command(arguments: Sequence[str]) -> dict[str, Any]:
    """The "command" setting, with a shell variable for each secret. "withheld" lists the variables."""
    words = ["infobound"]
    secrets: dict[str, str] = {}
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        option, _, attached = argument.partition("=")
        if previous in SECRET_OPTIONS:
            words.append(_masked(previous, argument, secrets))
        elif option in SECRET_OPTIONS and attached:
            words += [option, _masked(option, attached, secrets)]
        else:
            words.append(shell.quote(argument))
    return {"command": " ".join(words)} | ({"withheld": list(secrets)} if secrets else {})


def _masked(option: str, text: str, secrets: dict[str, str]) -> str:
    """Any value but a file's name or a slice is withheld: a field's name does not say whether it is secret."""
    name, equals, value = text.partition("=") if "=" in text else ("", "", text)
    if names_a_path(value) or re.fullmatch(r"\s*\w+\s*\[[-\d:\s]+\]\s*", value):
        return shell.quote(text)
    prefix = "INFOBOUND_TEST_" if option.startswith("--test") else "INFOBOUND_"
    variable = prefix + re.sub(r"\W", "_", name or "key", flags=re.ASCII).upper()
    while secrets.setdefault(variable, value) != value:
        variable += "_"
    return (shell.quote(name + equals) if equals else "") + shell.variable(variable)
