"""The error E: the contract of a component, the core's own, and their sum."""
