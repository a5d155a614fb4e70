#!/usr/bin/env python3
"""Draw the output of race.py or race_agents.py as a bar chart: ``python race.py | python chart.py > speed.svg``."""

import re
import sys

ROW = re.compile(r"^(\w+) .* ([\d.]+)x +\(?target ([\d.]+)x", re.MULTILINE)
LEFT, SPAN, TOP, PITCH = 110, 480, 44, 24
MET, MISSED = "#7fa3ec", "#e8a25c"


def chart(report: str) -> str:
    rows = [(name, float(ratio), float(target)) for name, ratio, target in ROW.findall(report)]
    if not rows:
        raise SystemExit("There are no results on standard input. Pipe a race into this.")
    scale = SPAN / max(max(ratio, target) for _, ratio, target in rows)
    width, height = LEFT + SPAN + 60, TOP + PITCH * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img"',
        ' font-family="sans-serif" font-size="13" fill="#1c2433">',
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="{LEFT}" y="24" font-weight="bold">Times faster than LangGraph. The mark is the target.</text>',
    ]
    for index, (name, ratio, target) in enumerate(rows):
        y, fill = TOP + PITCH * index, MET if ratio >= target else MISSED
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{ratio * scale:.0f}" height="17" fill="{fill}"/>',
            f'<rect x="{LEFT + target * scale - 1:.0f}" y="{y - 2}" width="2" height="21"/>',
            f'<text x="{LEFT + max(ratio, target) * scale + 6:.0f}" y="{y + 13}">{ratio:.1f}x</text>',
        ]
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(chart(sys.stdin.read()))
