"""`svpen train`: simulates a data set and fits a state estimator to it."""
