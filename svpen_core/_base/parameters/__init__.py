"""Parameters: as users write them, their priors and ties, and the coordinates of solvers."""
