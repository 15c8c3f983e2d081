"""Which paths the .gitignore files in and above a folder leave out."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from re import Pattern, PatternError

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern


@dataclass(frozen=True)
class _Rule:
    start: int  # Where a path's text leaves the folder of the rule's file.
    regex: Pattern[str]
    ignores: bool
    only_folders: bool


@dataclass(frozen=True)
class IgnoreRules:
    """Those that hold for the entries of one folder. As in git, nothing inside an ignored folder is asked about."""

    rules: tuple[_Rule, ...] = ()  # The first that matches decides.

    def inside(self, folder: Path) -> IgnoreRules:
        file = folder / ".gitignore"
        if not file.is_file():
            return self
        lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").split("\n")
        return IgnoreRules((*_parse(lines[::-1], start=len(os.path.join(folder, ""))), *self.rules))

    def ignores(self, path: str, *, is_folder: bool) -> bool:
        for rule in self.rules:
            match = (is_folder or not rule.only_folders) and rule.regex.search(path[rule.start :])
            if match and not match.lastgroup:  # pathspec's only group is for a match of a parent folder.
                return rule.ignores
        return False


def rules_above(folder: Path, top_without_git: Path) -> IgnoreRules:
    """Up to the top of the repository. A folder that they ignore whole was named on purpose, so it is free of them."""
    lineage = [folder, *folder.parents]
    top = next((each for each in lineage if os.path.exists(each / ".git")), top_without_git)
    rules = IgnoreRules()
    for child in reversed(lineage[: lineage.index(top)] if top in lineage else []):
        rules = rules.inside(child.parent)
        if rules.ignores(str(child), is_folder=True):
            rules = IgnoreRules()
    return rules


def _parse(lines: list[str], start: int) -> Iterator[_Rule]:
    for line in lines:
        only_folders = line.rstrip(" ").endswith("/")
        with suppress(ValueError, PatternError):  # git passes over a malformed line too.
            pattern = GitIgnoreSpecPattern(line.rstrip(" ")[:-1] if only_folders else line)
            if pattern.regex:
                yield _Rule(start, pattern.regex, bool(pattern.include), only_folders)
