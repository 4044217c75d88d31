"""From weights to label maps."""
