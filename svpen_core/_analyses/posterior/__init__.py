"""The posterior: its density, its draws, and the calls that confirm them."""
