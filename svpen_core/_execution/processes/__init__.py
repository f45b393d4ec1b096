"""External programs, and the watchdog that lets no process outlive a run."""
