"""What makes a package a container for the test phase, which reads /input and writes /output without a network."""

import sys
from collections.abc import Iterable
from pathlib import Path

from gliobench.config.labels import LabelScheme
from gliobench.io.files import write_atomically
from gliobench.portal.wheel import pinned_requirements, write_wheel

_DOCKERFILE = """\
FROM --platform=linux/amd64 python:{python}-slim
WORKDIR /package
COPY requirements.txt {wheel} ./
RUN pip install --no-cache-dir --requirement requirements.txt ./{wheel}
COPY . .
# The container may be run as any user, and has no network.
RUN chmod -R a+rX .
ENV HOME=/tmp USER=gliobench NUMBA_CACHE_DIR=/tmp/numba HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1
ENTRYPOINT ["python", "/package/entrypoint.py"]
"""

_ENTRY_POINT = '''\
"""Write one <case>.nii.gz for each case, and nothing else: python entrypoint.py [/input [/output]]"""

import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import gliobench

LABELS = "{labels}"

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("input", nargs="?", default="/input")
    parser.add_argument("output", nargs="?", default="/output")
    folders, package = parser.parse_args(), Path(__file__).parent
    gliobench.tune_allocator()
    try:
        with TemporaryDirectory() as cache:
            maps = gliobench.predict(
                package, data=folders.input, out=folders.output, out_labels=LABELS, maps_only=True, cache=cache
            )
    except (gliobench.InputError, OSError) as error:
        sys.exit(str(error))
    print(f"Label maps in {{folders.output}}: {{len(maps)}}, as {{LABELS}}.")
'''

_README = """\
# A gliobench package

Trained networks that segment gliomas in T1, T1ce, T2 and FLAIR. `gliobench-package.json` has their recipes. Using the
package runs the Python files in `code`, if there are any.

```sh
pip install --requirement requirements.txt ./{wheel}
gliobench predict . --t1 A.nii.gz --t1ce B.nii.gz --t2 C.nii.gz --flair D.nii.gz --out ../maps
gliobench evaluate . custom --data LABELLED_SCANS
```

As a container, which writes the labels {scheme}:

```sh
docker build --tag segmenter .
docker run --rm --gpus all --network none --volume SCANS:/input:ro --volume MAPS:/output segmenter
```

gliobench wrote the Dockerfile, and has not built it.
"""


def write_container(folder: Path, scheme: LabelScheme, libraries: Iterable[str]) -> None:
    """`libraries` are the modules that the model's own code imports. gliobench is not on PyPI, so it goes along."""
    facts = {
        "wheel": write_wheel(folder).name,
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "labels": scheme.name,
        "scheme": scheme,
    }
    for name, template in {"Dockerfile": _DOCKERFILE, "entrypoint.py": _ENTRY_POINT, "README.md": _README}.items():
        write_atomically(folder / name, template.format(**facts))
    write_atomically(folder / "requirements.txt", "".join(f"{line}\n" for line in pinned_requirements(libraries)))
