"""Classification and comparison of species names, as strings."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

MAX_NAME_LENGTH = 200
"""Longer labels, such as DNA sequences, are compared only for equality."""
MAX_NEIGHBORS = 4
"""More names than this within one edit of each other are a series of codes."""

_PLACEHOLDER_WORD = (
    r"unknown|unkn?|unid|unidentifi(?:ed|able)|un(?:determined|classified|assigned|named)|undet|"
    r"indet(?:erminate)?|not (?:identified|determined|assigned|available|applicable|recorded)|"
    r"no (?:cv result|id|match|data)|tb[acd]|others?|missing|none|nil|null|nan|n[ .]?[ad]|<na>|"
    r"blank|empty|nothing|noid|noise"
)
_GENERIC_NOUN = r"spp?|species|tax(?:on|a)|genus|(?:animal|bird|mammal|plant|tree|insect)s?|fish"
_PLACEHOLDER = re.compile(
    rf"(?:(?:{_GENERIC_NOUN}) )?(?:{_PLACEHOLDER_WORD})"
    rf"(?: (?:{_PLACEHOLDER_WORD}|{_GENERIC_NOUN})){{0,3}}"
)
_PLACEHOLDER_SEPARATORS = re.compile(r"[\s_.,;/()\[\]?-]+")
_UNKNOWN_CODES = frozenset({"UNK", "UNKN", "UNID", "NONE", "NULL"})
_UNIDENTIFIED = re.compile(
    r"(?<=\w)[ ._]+(?:spp?|cf|aff|nr|agg|indet)(?![a-z])|^(?:cf|indet)\b|unknown|uniden|undet|"
    r"\bunid\b|\bunk\b|hybrid|[?/]| [x×] |^[a-z]{4}(?:xx|sp)$|^[a-z]+(?:idae|aceae)$",
    re.IGNORECASE,
)
_TWO_WORDS = re.compile(r"[^\W\d_]+[ ._]+[^\W\d_]{3,}")
# Suffixes that are frequent in specific epithets and rare in common names.
_LATIN_BINOMIAL = re.compile(
    r"[^\W\d_]+[ ._]+[a-z-]{2,}(?:a|us|um|is|ae|i|[ae]ns|[ei]x|[ij]or)(?![a-z])"
)
_NAME_WITH_SUFFIX = re.compile(
    r"(?P<genus>[A-Z][a-z]*\.?)(?: \([A-Z][a-z]+\))?"
    r"(?P<epithets>(?: (?!(?:spp?|species|cf|aff|de[nlr]?|v[ao]n|d[aiu]|l[ae])\b)"
    r"[a-zë-]{3,}\.?){1,3})(?:,? (?P<suffix>.+))?"
)
_AUTHOR_PARTICLES = frozenset(
    {"de", "del", "den", "der", "van", "von", "da", "di", "du", "la", "le", "d", "f", "fil"}
    | {"et", "al", "and", "ex", "in"}
)
_CITATION_MARK = re.compile(r"\b(?:1[789]|20)\d\d\b|\w\w\.|\bL\b|&")
_YEAR = re.compile(r"\b(?:1[789]|20)\d\d\b")
_LETTERS = re.compile(r"[^\W\d_]+")
_SEPARATORS = re.compile(r"[ ._-]+")
_ABBREVIATED = re.compile(r"(?:[A-Za-z][ ._]|[A-Z][a-z]{1,3}\.[ _])[ ._]*[a-z]{3}")
_SERIAL_LABEL = re.compile(
    r"\d|(?:\b|_)(?:[IVX]+|[^\W\d_]|m?spp?|morpho\w*|species|tax(?:on|a)|type|otu)(?:[ ._]|$)"
    r"|[a-z][A-Z]+$|^[ACGTNacgtn]+$"
)
_CODE = re.compile(r"[A-Za-z]{2,4}[ ._-]?[A-Za-z]{2,4}|[a-z]{,12}")
_POSSESSIVE = re.compile(r"['’]s")
_GENDER_ENDING = re.compile(r"(?<=...)(?:us|um|a|is|e)$")
_HIGHER_RANK = re.compile(r"(?:idae|inae|ini|aceae|ales|ptera)$")


class SimilarPair(NamedTuple):
    first: int
    second: int
    is_weak: bool
    """Whether distinct species often differ in this way, as macrophylla and microphylla do."""


def find_placeholders(names: Sequence[str]) -> list[bool]:
    """Test each name for a value that identifies no taxon, such as "Unknown" or "?".

    Among upper-case or numeric species codes, NA or 0 is a valid code.
    """
    matches = [_is_placeholder(name) for name in names]
    others = [name for name, is_match in zip(names, matches, strict=True) if not is_match]
    code_count = sum(len(name) <= (8 if name.isupper() else 2) for name in others)
    has_codes = 2 * code_count >= len(others)
    has_numbers = any(map(str.isdigit, others))

    def is_code(name: str) -> bool:
        is_short_code = len(name) <= 3 and name.isalpha() and name.isupper()
        return has_numbers if name == "0" else has_codes and is_short_code

    return [
        is_match and (name in _UNKNOWN_CODES or not is_code(name))
        for name, is_match in zip(names, matches, strict=True)
    ]


def _is_placeholder(name: str) -> bool:
    if len(name) > 60:
        return False
    text = _PLACEHOLDER_SEPARATORS.sub(" ", name.casefold()).strip()
    return not text or name in ("0", "-999", "-9999") or bool(_PLACEHOLDER.fullmatch(text))


def find_unidentified_taxa(names: Sequence[str]) -> list[str]:
    """Find names such as "Carex sp." and, if most names are binomials, single-word names."""
    two_word_names = [name for name in names if _TWO_WORDS.match(name)]
    binomial_count = sum(bool(_LATIN_BINOMIAL.match(name)) for name in two_word_names)
    is_binomial_list = 5 * len(two_word_names) >= 3 * len(names)
    is_binomial_list &= 5 * binomial_count > 2 * len(two_word_names)
    return [
        name
        for name in names
        if _UNIDENTIFIED.search(name) or (is_binomial_list and name.isalpha())
    ]


def repair_encoding(name: str) -> str:
    """Decode UTF-8 that was read as Windows-1252, as "MÃ©sange". Other text is unchanged."""
    if name.isascii():
        return name
    try:
        return name.encode("cp1252").decode()
    except UnicodeError:
        return name


def remove_author(name: str, known_names: Collection[str] = ()) -> str:
    """Remove the subgenus and the author citation from a scientific name.

    A surname with no year or abbreviation could be the last word of a common name, and is removed
    only if the remainder is a Latin binomial in `known_names`.
    """
    match = _NAME_WITH_SUFFIX.fullmatch(name.replace("_", " ")[:MAX_NAME_LENGTH])
    if match is None:
        return name
    binomial, suffix = match["genus"] + match["epithets"], match["suffix"]
    if suffix is None:
        return binomial
    words = _LETTERS.findall(suffix)
    is_citation = (
        any(word[0].isupper() for word in words)
        and all(word[0].isupper() or word in _AUTHOR_PARTICLES for word in words)
        and not any(map(str.isdigit, _YEAR.sub("", suffix)))
    )
    is_certain = _CITATION_MARK.search(suffix) or (
        binomial in known_names and _LATIN_BINOMIAL.match(binomial) and not suffix.isupper()
    )
    return binomial if is_citation and is_certain else name


def build_name_key(name: str, known_names: Collection[str] = ()) -> str:
    """Return a key that ignores the author, word separators, letter case and encoding faults."""
    name = remove_author(repair_encoding(name), known_names)
    if any(map(str.isdigit, name)):
        return name.casefold()
    return _SEPARATORS.sub(" ", name.casefold().replace("’", "'")).strip()


def is_abbreviated(name: str) -> bool:
    """Test for an abbreviated genus, as in "P. major" or "Ph. collybita"."""
    return _ABBREVIATED.match(name) is not None


def expand_abbreviations(names: Sequence[str], keys: Sequence[str]) -> dict[int, list[str]]:
    """Map the index of each abbreviated name to the `keys` of the full names that it matches."""
    abbreviated = {index for index, name in enumerate(names) if is_abbreviated(name)}
    if not abbreviated:
        return {}
    genera: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for index, key in enumerate(keys):
        genus, _, epithet = key.partition(" ")
        if index not in abbreviated and len(genus) > 2:
            genera[genus[0], epithet][genus] = None
    expansions = {}
    for index in sorted(abbreviated):
        prefix, _, epithet = keys[index].partition(" ")
        matches = genera.get((prefix[0], epithet), {})
        if full_keys := [f"{genus} {epithet}" for genus in matches if genus.startswith(prefix)]:
            expansions[index] = full_keys
    return expansions


def find_subspecies(keys: Sequence[str], names: Sequence[str]) -> list[tuple[int, int]]:
    """Return the indices of each (binomial, longer name that starts with it)."""
    index_of_key = {key: index for index, key in enumerate(keys)}
    parents = (index_of_key.get(" ".join(key.split()[:2]), index) for index, key in enumerate(keys))
    return [
        (parent, index)
        for index, parent in enumerate(parents)
        if parent != index and _LATIN_BINOMIAL.match(names[parent])
    ]


def find_similar_names(names: Sequence[str]) -> list[SimilarPair]:
    """Find pairs that differ by one edit, or by spacing, accents, double letters or gender.

    Codes, numbered taxa and unidentified taxa are never similar. Time is linear in `names`.
    """
    code_length = _find_code_length(names)
    words_by_index = {
        index: words
        for index, name in enumerate(names)
        if (words := _split_comparable_name(name, code_length))
    }
    indices_by_skeleton: defaultdict[str, list[int]] = defaultdict(list)
    # Only names whose other words are equal can differ by one edit in a word.
    words_by_context: defaultdict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
    for index, words in words_by_index.items():
        indices_by_skeleton[_build_skeleton(words)].append(index)
        for position, word in enumerate(words):
            words_by_context[*words[:position], "", *words[position + 1 :]][word] = index
    weakness: dict[tuple[int, int], bool] = {}
    for context, index_of_word in words_by_context.items():
        for first, second in _find_single_edits(index_of_word) if len(index_of_word) > 1 else ():
            pair = index_of_word[first], index_of_word[second]
            weakness[pair] = _is_weak_edit(first, second, is_whole_name=len(context) == 1)
    for indices in indices_by_skeleton.values():
        if len(indices) <= MAX_NEIGHBORS:
            weakness |= dict.fromkeys(combinations(indices, 2), False)
    return [SimilarPair(*pair, is_weak) for pair, is_weak in sorted(weakness.items())]


def _find_code_length(names: Sequence[str]) -> int:
    """Return the length of the codes, such as "Achi_mill", that most `names` are, or else 0."""
    lengths = Counter(len(name) for name in names if _CODE.fullmatch(name))
    length, count = max(lengths.items(), key=lambda item: item[1], default=(0, 0))
    return length if count >= 3 and 5 * count >= 3 * len(names) else 0


def _split_comparable_name(name: str, code_length: int) -> tuple[str, ...]:
    """Return the lower-case unaccented words of `name`, or none if it is a code."""
    name = remove_author(name)
    is_code = (
        (not _SEPARATORS.search(name) and (name.isupper() or len(name) < 5))
        or (len(name) <= code_length and _CODE.fullmatch(name))
        or _SERIAL_LABEL.search(name[1:] if is_abbreviated(name) else _POSSESSIVE.sub("s", name))
    )
    if len(name) > MAX_NAME_LENGTH or is_code or _UNIDENTIFIED.search(name):
        return ()
    decomposed = unicodedata.normalize("NFKD", name.casefold())
    letters = "".join(c for c in decomposed if not unicodedata.combining(c) and c not in "'’")
    return tuple(_SEPARATORS.split(letters.strip(" ._-")))


def _build_skeleton(words: tuple[str, ...]) -> str:
    """Join `words`, without double letters or the gender ending of an epithet."""
    ending = _GENDER_ENDING.sub("", words[-1]) if len(words) > 1 else words[-1]
    return re.sub(r"(.)\1", r"\1", "".join(words[:-1]) + ending)


def _find_single_edits(words: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the pairs that differ by one insertion, substitution or adjacent transposition."""
    words_by_deletion: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for word in words:
        for key in (word, *(word[:i] + word[i + 1 :] for i in range(len(word)))):
            words_by_deletion[key][word] = None
    for key, neighbors in words_by_deletion.items():
        if len(key) < 2 or not 1 < len(neighbors) <= MAX_NEIGHBORS:
            continue
        if sum(word[:-1] == key for word in neighbors) > 2:
            continue  # A series, such as speciesa, speciesb and speciesc.
        for first, second in combinations(neighbors, 2):
            if len(first) == len(second):
                start, *others = _find_differences(first, second)
                if not others or (others == [start + 1] and sorted(first) == sorted(second)):
                    yield first, second
            elif len(key) > 2:
                yield first, second


def _find_differences(first: str, second: str) -> list[int]:
    return [i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b]


def _is_weak_edit(first: str, second: str, *, is_whole_name: bool) -> bool:
    """Test whether the edit between two words is likely to make another valid name."""
    length, differences = max(len(first), len(second)), _find_differences(first, second)
    is_substitution = len(first) == len(second) and len(differences) == 1
    if is_whole_name and (length < 5 or all(map(_HIGHER_RANK.search, (first, second)))):
        return True
    if first.replace("macr", "micr") == second.replace("macr", "micr"):
        return True
    return is_substitution and length <= (5 if is_whole_name or differences == [0] else 3)
