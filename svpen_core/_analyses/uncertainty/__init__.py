"""Error bars: the Laplace approximation, widened for the noise and for nuisance parameters."""
