"""Reads what `batchd inspect` prints."""

import re


def computed_steps(listing):
    """The steps that a run computes, with those of a formula one by one."""
    steps = re.findall(r"^ +(?:stacked|per member|dynamic) +(\S+)", listing, re.MULTILINE)
    return [part for step in steps for part in step.split("|")]
