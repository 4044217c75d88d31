import gliobench
from gliobench.cli.display import print_table


def listing(kind: str | None = None, /) -> None:
    """Show the models, tasks, recipes and sweeps.

    Args:
        kind: Only `models`, `tasks`, `recipes` or `sweeps`.
    """
    for index, (name, rows) in enumerate(gliobench.list(kind).items()):
        if index:
            print()
        header = [name if column == "name" else column for column in rows[0]]
        print_table([title.capitalize() for title in header], (list(row.values()) for row in rows))
