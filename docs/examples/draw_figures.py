"""Run the worked analyses, and save the `figure` of each beside its page."""

import re
import sys
from pathlib import Path

import matplotlib

matplotlib.use("agg")
pages = map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(Path(__file__).parent.glob("*.md"))
for page in pages:
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, namespace)
    if "figure" in namespace:
        namespace["figure"].savefig(page.with_suffix(".png"), dpi=80)
