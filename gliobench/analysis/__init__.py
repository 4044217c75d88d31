"""From results to conclusions: intervals, tests, ranks and pooling. Nothing here imports torch."""
