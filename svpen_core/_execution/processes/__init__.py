"""External programs, and the guard that lets no process outlive a run."""
