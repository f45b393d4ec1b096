"""Several data sets in one fit."""
