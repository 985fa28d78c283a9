"""Which field holds the labels."""

from collections.abc import Collection

from infobound.data.formats import names


def label_field(fields: Collection[str], stated: str | None) -> str | None:
    by_word = {name.lower(): name for name in fields} | {name: name for name in fields}
    if stated is not None:
        word = names.identifier(stated)
        return by_word.get(word) or by_word.get(word.lower())
    usual = [
        word for word in names.LABELS if word != "y" or "x" not in by_word
    ]  # With x, y is a probe's position.
    return next((by_word[word] for word in usual if word in by_word), None)
