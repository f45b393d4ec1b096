"""Newton's law of cooling, as a program that reads one file and writes another."""

import math
import sys
from pathlib import Path

words = Path(sys.argv[1]).read_text().split()
initial, ambient, lag = map(float, words[1:6:2])
with Path("curve.csv").open("w") as table:
    print("time,temperature", file=table)
    for time in map(float, words[7:]):
        print(f"{time:g},{ambient + (initial - ambient) * math.exp(-time / lag):.6g}", file=table)
