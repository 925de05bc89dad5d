"""A cold rod with a hot spot in the middle."""

import json
import sys

cells = int(sys.argv[1])
print(json.dumps([100.0 if abs(2 * n - cells) < cells / 10 else 0.0 for n in range(cells)]))
