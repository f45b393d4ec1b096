"""What stands behind the evaluator: single calls, the journal, workers and their processes."""
