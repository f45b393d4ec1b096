"""The networks of the SVPEN paper. Importing this package does not import torch."""
