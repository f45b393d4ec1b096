"""Whether other states fit as well or better."""
