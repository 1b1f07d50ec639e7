#!/usr/bin/env python3
"""Draws the start-up comparisons in the output of `cargo bench`.

usage: chart.py <RESULTS >docs/benchmarks.svg
"""
import re
import sys
from html import escape

# Each comparison's title in the results, and its heading in the chart.
SHOWN = {
    "`true` in a 30-file project, with a network namespace": "The sandbox",
    "`true` in the same project as a git repository, with 30 programs in the home, with a network namespace": "The sandbox, in a git repository",
    "The agent layout": "As bwrap, the agent layout",
    "OCI `run`": "As an OCI runtime, run",
}
WIDTH, BARS_START, LONGEST_BAR, ROW = 760, 290, 340, 22


def tables(text):
    """For each title, the programs and their medians."""
    for title, table in re.findall(r"^(.+) \(\d+ rounds\)\n\n((?:\|.*\n)+)", text, re.MULTILINE):
        rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
        yield title, [(row[0], float(row[1])) for row in rows if row[0] != "`true` alone"]


def main():
    results = dict(tables(sys.stdin.read()))
    if missing := [title for title in SHOWN if title not in results]:
        sys.exit(f"chart.py: the results lack {missing}; run all of cargo bench, as root")
    scale = LONGEST_BAR / max(median for title in SHOWN for _, median in results[title])
    y = 26
    shapes = [f'<text x="16" y="{y}" font-size="15">Median time to run true; shorter is better</text>']
    for title, heading in SHOWN.items():
        y += ROW + 12
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{escape(heading)}</text>')
        ours = results[title][0][1]
        for index, (program, median) in enumerate(results[title]):
            y += ROW
            colour, ratio = ("#9aa3ad", f", {median / ours:.2f}x") if index else ("#1f6feb", "")
            shapes += [
                f'<text x="{BARS_START - 8}" y="{y}" text-anchor="end">{escape(program)}</text>',
                f'<rect x="{BARS_START}" y="{y - 13}" width="{median * scale:.1f}" height="17" fill="{colour}"/>',
                f'<text x="{BARS_START + median * scale + 6:.1f}" y="{y}">{median:.2f} ms{ratio}</text>',
            ]
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 18}" font-family="sans-serif" font-size="13">')
    print('<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>", sep="\n")


main()
