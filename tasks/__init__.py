"""The tasks, one TOML file each, and the official cases with their folds."""
