"""The recipes that every model has, one TOML file each."""
