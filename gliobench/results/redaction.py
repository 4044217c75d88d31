"""Taking paths out of whatever leaves a run folder. A path can name a user, a hospital or a patient."""

import re
from typing import TypeVar

from gliobench.config.texts import map_texts
from gliobench.io.files import digest
from gliobench.results.record import Plan

P = TypeVar("P", bound=Plan)

# A slash that no folder's name comes before: /a, ~/a, ../a, C:\a, file:///a, or one of those inside a longer text.
_ROOTED_PATH = re.compile(r"""(?:^|[\s=:,;.|@("'\[{])(?:~[\w-]*)?[/\\]\S""")
_ENDING = re.compile(r"\.py:[\w.]+$|(\.nii)?\.[A-Za-z]+$")


def holds_path(text: str) -> bool:
    return _ROOTED_PATH.search(text) is not None


def placeholder(text: str) -> str:
    """`text`, or `PATH-<digest>` and the file's ending if it holds a path. Different paths stay different."""
    if not holds_path(text):
        return text
    ending = _ENDING.search(text)
    return f"PATH-{digest(text)[:6]}{ending[0] if ending else ''}"


def without_paths(plan: P) -> P:
    """A plan, result or record with a placeholder for each path in its recipe, whatever the key."""
    settings = plan.model_dump(mode="json", include={"recipe", "recipe_changes"})
    redacted = map_texts(placeholder, settings)
    return plan if redacted == settings else plan.replace(**redacted)
