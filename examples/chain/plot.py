"""The temperature along the rod, as SVG."""

import json
from pathlib import Path

step, heat = json.loads(Path("state.json").read_text())
points = " ".join(f"{10 * n},{210 - 200 * each / max(heat):.1f}" for n, each in enumerate(heat))
print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {10 * len(heat)} 220">')
print(f"<title>step {step}, total heat {sum(heat):.0f}</title>")
print(f'<polyline points="{points}" fill="none" stroke="firebrick" stroke-width="2"/></svg>')
