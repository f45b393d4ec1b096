"""Why a result has its verdict: the reason in words, and the cause of a rejection."""
