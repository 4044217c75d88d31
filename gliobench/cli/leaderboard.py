from pathlib import Path

import gliobench


def leaderboard(*runs: Path, dir: Path = Path("leaderboard")) -> None:
    """Add runs to a leaderboard, and regenerate its pages.

    Args:
        runs: Folders of finished runs.
        dir: The leaderboard's folder.
    """
    for page in gliobench.leaderboard(runs, dir=dir):
        print(page)
