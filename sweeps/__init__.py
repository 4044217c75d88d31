"""The shipped sweeps, installed as `gliobench.sweeps`."""
