"""The one loop between solvers and the simulator."""
