from pathlib import Path

import pytest

from gliobench import InputError
from gliobench.models.source import find_source

FILES = {
    "lab/__init__.py": "from . import setup",
    "lab/setup.py": "raise SystemExit('nothing may be imported')",
    "lab/nets/unet.py": (
        "import os, torch.nn, gliobench\nfrom ..blocks import conv, WIDTH\nfrom .heads import *\n"
        "try:\n    import not_installed\n    from .... import too_far\nexcept ImportError:\n    pass\n"
        "def build():\n    import sizes as s\n    return importlib.import_module('plugins.extra')"
    ),
    "lab/nets/heads.py": "import lab.nets.unet, einops",
    "lab/blocks/__init__.py": "WIDTH = 8",
    "lab/blocks/conv.py": "",
    "sizes.py": "",
    "plugins/extra.py": "",
}
UNUSED = ("lab/blocks/unused.py", "train.py", "einops.py")


@pytest.fixture(autouse=True)
def _files():
    for name, text in (FILES | dict.fromkeys(UNUSED, "")).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_every_form_of_import_is_followed_and_nothing_else_is_taken():
    source = find_source("lab.nets.unet", Path("lab/nets/unet.py"))
    assert {str(name): path for name, path in source.files.items()} == {name: Path(name).absolute() for name in FILES}
    assert source.libraries == {"torch", "einops"}


def test_a_module_on_the_import_path_is_the_users_too(monkeypatch):
    monkeypatch.syspath_prepend("lab/blocks")
    Path("sizes.py").write_text("import conv")
    assert sorted(map(str, find_source("sizes", Path("sizes.py")).files)) == ["conv.py", "sizes.py"]


def test_a_file_that_does_not_parse_is_named():
    Path("sizes.py").write_text("def (")
    with pytest.raises(InputError, match=r"sizes\.py.*SyntaxError"):
        find_source("lab.nets.unet", Path("lab/nets/unet.py"))
