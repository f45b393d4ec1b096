"""Components that let `svpen solve` fit the numbers of a known equation."""
