"""From folders on disk to a checked, cached and split cohort. Nothing here imports torch."""
