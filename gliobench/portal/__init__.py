"""Submissions to the organisers' portals. Nothing here imports torch."""
