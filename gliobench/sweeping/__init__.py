"""Many runs from one file, on the local devices or through Slurm."""
