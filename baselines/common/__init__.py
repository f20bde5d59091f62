"""Components of the baselines."""
