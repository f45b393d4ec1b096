"""From samples to a discovery: the choice of pipeline, each pipeline, and the result."""
