"""The fit of one equation by running it forward, with its hidden inputs marginalised."""
