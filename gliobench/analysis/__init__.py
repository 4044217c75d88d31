"""From results to conclusions: confidence intervals, tests, ranks and pooling. Nothing here imports torch."""
