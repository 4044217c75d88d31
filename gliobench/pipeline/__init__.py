"""The plan of a run, and its stages in order."""
