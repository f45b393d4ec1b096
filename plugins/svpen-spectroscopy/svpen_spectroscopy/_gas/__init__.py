"""The gas in the path: the optical depth of each molecule in each layer."""
