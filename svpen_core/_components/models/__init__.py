"""Forward models for the user's own function or program."""
