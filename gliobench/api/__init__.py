"""One module per command: the typed function that the command line calls, and that `gliobench` exports."""
