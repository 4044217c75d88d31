"""The works that a methods paragraph can cite, and which model or edition each belongs to."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from gliobench.config.schema import read_toml
from gliobench.reporting.latex import latex_text


@dataclass(frozen=True)
class Reference:
    key: str
    kind: str
    authors: list[str]
    """As "Family, Given". The last may be "others"."""
    fields: dict[str, Any]
    """BibTeX's other fields."""

    @property
    def short(self) -> str:
        """Such as "Guo et al., 2024"."""
        names = [author.partition(",")[0] for author in self.authors]
        authors = f"{names[0]} et al." if len(names) > 2 or "others" in names else " and ".join(names)
        return f"{authors}, {self.fields['year']}" if "year" in self.fields else authors

    @property
    def long(self) -> str:
        parts = [self.short, *(self.fields.get(name) for name in ("title", "journal", "booktitle", "howpublished"))]
        return ". ".join(filter(None, parts)) + (f". doi:{self.fields['doi']}" if "doi" in self.fields else ".")

    def bibtex(self) -> str:
        authors = (name if "," in name or name == "others" else f"{{{name}}}" for name in map(_braced, self.authors))
        title = f"{{{latex_text(self.fields['title'])}}}"  # a second pair of braces keeps its capitals
        fields = {"author": " and ".join(authors)} | self.fields | {"title": title}
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items())
        return f"@{self.kind}{{{self.key},\n{lines}}}\n"


def reference(key: str) -> Reference:
    fields = dict(_library()["works"][key])
    return Reference(key, fields.pop("kind"), fields.pop("authors"), fields)


def cited_for(subject: str, name: str | None) -> list[Reference]:
    """The works for one of the `models`, `editions`, `optimizers` or `software`. A name that is not ours has none."""
    return [reference(key) for key in _library()[subject].get(name, [])]


@cache
def _library() -> dict[str, Any]:
    return read_toml(files("gliobench.reporting") / "references.toml")


def _braced(name: str) -> str:
    """BibTeX reads bytes, and would cut a letter such as Ö in half to make an initial."""
    return name.translate({ord("Ç"): r"{\c{C}}", ord("ç"): r"{\c{c}}", ord("Ö"): r"{\"O}", ord("ü"): r"{\"u}"})
