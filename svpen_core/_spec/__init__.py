"""The contracts of all components, the problem and the result."""
