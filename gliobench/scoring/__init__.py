"""From label maps to scores. Nothing here imports torch."""
