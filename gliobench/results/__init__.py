"""The files that a run writes. Nothing here imports torch."""
