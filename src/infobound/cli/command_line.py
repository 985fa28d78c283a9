"""The command line as a result records it. Results get passed around, so it holds no key."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from infobound.cli.files import names_a_path

FIELD_OPTIONS = ("--field", "--test-field")
KEY_OPTIONS = ("--key", "--test-key")


def recorded_command(arguments: Sequence[str]) -> dict[str, Any]:
    """The "command" setting, with a shell variable for each secret, and the variables' names as "withheld"."""
    words = ["infobound"]
    secrets: dict[str, str] = {}
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        option, _, attached = argument.partition("=")
        if previous in FIELD_OPTIONS + KEY_OPTIONS:
            words.append(_masked(previous, argument, secrets))
        elif option in FIELD_OPTIONS + KEY_OPTIONS and attached:
            words += [option, _masked(option, attached, secrets)]
        else:
            words.append(shlex.quote(argument))
    return {"command": " ".join(words)} | ({"withheld": list(secrets)} if secrets else {})


def _masked(option: str, text: str, secrets: dict[str, str]) -> str:
    """Any value but a file's name is withheld: a field's name does not say whether it is secret."""
    name, _, value = text.partition("=") if option in FIELD_OPTIONS else ("key", "", text)
    if names_a_path(value):
        return shlex.quote(text)
    variable = ("TEST_" if option.startswith("--test") else "") + re.sub(
        r"\W", "_", name, flags=re.ASCII
    ).upper()
    variable = f"INFOBOUND_{variable}"
    while secrets.setdefault(variable, value) != value:
        variable += "_"
    return (shlex.quote(f"{name}=") if option in FIELD_OPTIONS else "") + f'"${variable}"'
