"""Explains the errors that a sandbox causes and a program can only report in its own words."""

import re

from sandloop.sandbox.spec import Spec

_REFUSED = re.compile(r"Read-only file system|Device or resource busy|\bE(?:ROFS|BUSY)\b", re.IGNORECASE)
_PROTECTS = "the user's policy protects {}: nothing there may be changed, moved or removed"
_TOLD_OF_PROTECTION = re.compile(_PROTECTS.format("(.{1,5000}?)"))
_NO_GLYPH = re.compile(r"Glyph \d+ \((.*?)\) missing from")
_EAST_ASIAN = re.compile("CJK|HIRAGANA|KATAKANA|HANGUL|IDEOGRAPHIC|FULLWIDTH")


def hints(output: str, spec: Spec) -> list[str]:
    found = []
    if spec.protected and _REFUSED.search(output):
        found.append(_PROTECTS.format(", ".join(spec.protected[:10])))
    if glyph := _NO_GLYPH.search(output):
        east_asian = _EAST_ASIAN.search(glyph[1])
        package, family = ("fonts-noto-cjk", "Noto Sans CJK JP") if east_asian else ("fonts-noto-core", "FAMILY")
        get = "find a font for them" if spec.rules.mode == "off" else f"`apt-get update; apt-get install {package}`"
        listed = "" if east_asian and spec.rules.mode != "off" else " (`fc-list :lang=CODE family` lists them)"
        found.append(
            f"some letters were drawn as boxes. To mend that: {get}{listed}, `rm -r ~/.cache/matplotlib`, "
            f"and set plt.rcParams['font.family'] = ['DejaVu Sans', '{family}']"
        )
    return found


def refused_write(result: str) -> tuple[str, str] | None:
    """The protected paths that a recorded result names, and its line with the refusal. No event records this."""
    if not (told := _TOLD_OF_PROTECTION.search(result)):
        return None
    lines = result[: told.start()].splitlines()
    return told[1], next(filter(_REFUSED.search, lines), "").strip("; ")
