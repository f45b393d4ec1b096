"""The networks of CPINN-AIC (arXiv 2308.06132), and their training."""
