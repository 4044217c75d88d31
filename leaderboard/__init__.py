"""The published scores, installed as `gliobench.published`."""
