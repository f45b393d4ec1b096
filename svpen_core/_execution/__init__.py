"""Running a simulator: the evaluator, its journal and its workers."""
