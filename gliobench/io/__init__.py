"""Files on disk: NIfTI, CSV, archives and atomic writes. Nothing here imports torch."""
