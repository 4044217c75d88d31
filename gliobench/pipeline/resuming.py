"""Recognising a stored run, also one that an earlier release began."""

from gliobench.config.recipe import HARDWARE_KEYS
from gliobench.results.folder import RunFolder
from gliobench.results.record import Plan

_HARDWARE_KEYS = [f"recipe.{key}" for key in HARDWARE_KEYS]
_SPLIT_KEYS = ("split_digest", "test_digest", "cases.")


def is_continued_by(stored: Plan, requested: Plan) -> bool:
    """Whether the command that gives `requested` today is the one that made `stored`.

    A release may change a shipped recipe, or correct a shipped fold. A stored run keeps the ones that it began with.
    """
    ignored: tuple[str, ...] = ()
    if stored.recipe_version < requested.recipe_version and stored.recipe_changes == requested.recipe_changes:
        ignored += ("recipe.", "recipe_version")
    if stored.task.edition and not stored.evaluates:
        ignored += _SPLIT_KEYS
    was, now = stored.identity(), requested.identity()
    ignored += tuple(key for key in _HARDWARE_KEYS if now.get(key) == "auto")
    return all(was.get(key) == now.get(key) for key in was | now if not key.startswith(ignored))


def has_finished(folder: RunFolder, requested: Plan) -> bool:
    """Whether `folder` holds the finished run that `requested` asks for.

    Its plan decides, since its result says what really ran, which differs where `torch.compile` failed.
    """
    return folder.result_file.exists() and is_continued_by(folder.stored_plan() or folder.result(), requested)


def has_saved_training(folder: RunFolder) -> bool:
    return folder.checkpoint.exists() or folder.result_file.exists()


def is_false_start(folder: RunFolder, requested: Plan, stored: Plan) -> bool:
    """Whether `stored` is an attempt to train `requested` that saved nothing, and so can be replaced."""
    trains = not (stored.evaluates or stored.from_maps)
    is_same = stored.identity(resolved=False) == requested.identity(resolved=False)
    return trains and is_same and not has_saved_training(folder)
