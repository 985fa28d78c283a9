"""What the usual names of arrays mean."""

import re
from collections.abc import Iterable

TRACES = ("traces", "trace", "leakages", "leakage", "waves", "wave", "trace_array", "power_trace", "samples")
VALUES = (*TRACES, "x", "images", "features", "inputs")
LABELS = ("labels", "label", "class", "classes", "target", "targets", "y")
LIKE_LABELS = re.compile(r"(.+_)?labels?(_.+|[0-9]+)?")
TIMES = re.compile(
    r"(t|x|x_axis|time|times|seconds?|sample|sample_index|sequence|point)(_[a-z\u00b5\u03bc]{1,7})?"
)
CHANNELS = re.compile(r"(ch|chan|channel)_?([0-9]{1,2}|[a-h])(_[a-z]+)?|ampl|amplitude|volts?|voltage")
ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
HIDDEN = (".", "__MACOSX", "Thumbs.db", "desktop.ini")  # What systems leave in folders.
UNNAMED = "Unnamed: 0"
ROW_NUMBERS = re.compile(
    r"unnamed(_[0-9]+)*|level_0|index_level_0|((row|trace)_)?(index|idx|id|no|nr)|row|trace_number"
)
_SPELLINGS = {
    "plaintext": "plaintexts plain plains plain_text pt pts ptxt textin text_in textin_array input",
    "ciphertext": "ciphertexts cipher ciphers cipher_text ct cts ctxt textout text_out textout_array output",
    "key": "keys keylist knownkey known_key known_keys secret_key",
    "masks": "mask",
}
COMMON = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others.split())}
# In a table, "input_1" and "output" are more often features and labels.
BLOCK_COLUMNS = {spelling: name for spelling, name in COMMON.items() if spelling not in ("input", "output")}
MASKS = ("masks", "mask")
# The names that still mean labels or metadata beside other words, as "input" in "input_range" does not.
PLAIN_ROLES = {"labels", "label", *BLOCK_COLUMNS} - {*MASKS, "cipher", "ciphers"}
# A usual name among other words, as in "run7_textin".
ROLE = re.compile(
    rf"(?<![a-z])(?:{'|'.join(sorted({*VALUES, *LABELS, *COMMON}, key=len, reverse=True))})(?![a-z])",
    re.IGNORECASE,
)

# Of folders, of files and of Hugging Face's parts. A validation part is the test part where there is no other.
_KINDS_OF_PART = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing)?|profiling)|(?P<test>test(?:ing)?|attack)"
    r"|(?P<validation>val(?:id(?:ation)?)?|dev|eval(?:uation)?|hold_?out))[-_ ]?(?:set|data|images|imgs)?(?![a-z])"
)
_PARTS = {"train": "train|training|profiling|profile", "test": "test|testing|attack|attacking"}
_PART = {
    part: re.compile(rf"(?<![^/_ .-])(?:{words})(?:_traces(?=/))?(?![^/_ .-])", re.IGNORECASE)
    for part, words in _PARTS.items()
}


def identifier(name: str) -> str:
    """The last part of a name, in a form that a target can use: "meta/Plain Text" gives "Plain_Text"."""
    word = re.sub(r"\W+", "_", name.rpartition("/")[2].strip()).strip("_") or "unnamed"
    return f"_{word}" if word[0].isdigit() else word


def plain(name: str) -> str:
    return identifier(name).lower()


def column_identifier(name: str) -> str:
    return plain(name.replace("/", "_"))


def stem_and_index(column: str) -> tuple[str, int | None]:
    """The field and the position that a column's name gives: "pt[3]" and "PT_3" give ("pt", 3)."""
    word = column_identifier(column)
    match = re.fullmatch(r"(.*[a-z])_?([0-9]{1,4})", word)
    return (match[1], int(match[2])) if match else (word, None)


def kind_of_part(name: str, alone: bool = False) -> str | None:
    """ "train", "test" or "validation", for names such as "TrainingSet". `alone`: with no other word beside it."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    match = _KINDS_OF_PART.fullmatch(words.rstrip("0123456789_- ")) if alone else _KINDS_OF_PART.search(words)
    return match.lastgroup if match else None


def by_part(held: Iterable[str]) -> dict[str, list[str]]:
    """The names of the "train" part and of the "test" part, where there are any."""
    kinds: dict[str | None, list[str]] = {}
    for name in held:
        kinds.setdefault(kind_of_part(name), []).append(name)
    parts = {"train": kinds.get("train"), "test": kinds.get("test") or kinds.get("validation")}
    return {part: found for part, found in parts.items() if found}


def split_of(name: str) -> tuple[str | None, str]:
    """The part that an array belongs to, and its name without that: "x_test" gives ("test", "x")."""
    for part, pattern in _PART.items():
        if pattern.search(name):
            pieces = (piece.strip("_ .-") for piece in pattern.sub("", name, 1).replace("__", "_").split("/"))
            return part, "/".join(filter(None, pieces)) or "x"
    return None, name
