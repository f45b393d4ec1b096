"""What a result says and shows besides its numbers."""
