"""Holds the cases that batchd refuses against the lists in refused/. `./dev write-refusals` rewrites them."""

import os
import re
import textwrap
from fnmatch import fnmatchcase
from itertools import groupby

from support import SUPPORT

WORD = re.compile(r"[^_-]+")


def shortest_pattern(name, refused, accepted):
    """As few of the name's first words as begin no accepted case, and a `*`; or else the name."""
    for word in WORD.finditer(name):
        prefix = name[: word.end()]
        if not any(other.startswith(prefix) for other in accepted):
            return f"{prefix}*" if sum(other.startswith(prefix) for other in refused) > 1 else name
    return name


def write_list(path, refused, accepted):
    """Patterns with the same first word share a line, so that a change shows as a small diff."""
    patterns = []
    for name in sorted(refused):
        if not any(fnmatchcase(name, pattern) for pattern in patterns):
            patterns.append(shortest_pattern(name, refused, accepted))
    groups = groupby(patterns, lambda pattern: WORD.match(pattern)[0])
    lines = (textwrap.fill(" ".join(group), 110, break_on_hyphens=False) for _, group in groups)
    path.unlink(missing_ok=True)
    if patterns:
        path.write_text("".join(f"{line}\n" for line in lines))


def assert_refused_as_listed(list_name, reasons):
    """`reasons` has every case: the message of its refusal, or None. A list with no file is empty."""
    path = SUPPORT / "refused" / f"{list_name}.txt"
    refused = {name for name, reason in reasons.items() if reason is not None}
    if os.environ.get("BATCHD_WRITE_REFUSALS"):
        write_list(path, refused, reasons.keys() - refused)
    patterns = path.read_text().split() if path.exists() else []
    matches = {pattern: {name for name in reasons if fnmatchcase(name, pattern)} for pattern in patterns}
    listed = set().union(*matches.values())

    changes = [
        *(f"newly refused: {name}: {reasons[name]}" for name in sorted(refused - listed)),
        *(f"no longer refused: {name}" for name in sorted(listed - refused)),
        *(f"matches no case: {pattern}" for pattern, names in matches.items() if not names),
    ]
    assert not changes, "\n".join([*changes, "If that is intended, run ./dev write-refusals."])
