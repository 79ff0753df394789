"""Sums up an lcov file by layer, in terms of the sources that the build has joined."""

from __future__ import annotations

import argparse
import re
from collections import defaultdict
from pathlib import Path

LAYERS = ("core", "fabric", "telemetry", "protocols", "runtime")


def origins(built: Path) -> list[tuple[str, int]]:
    """The source and line that each line of a compiled file came from."""
    places = []
    source, number = str(built), 0
    for line in built.read_text().splitlines():
        number += 1
        if marker := re.fullmatch(r'#line 1 "(.+)"', line):
            source, number = marker[1], 0
        places.append((source, number))
    return places


def read_counts(lcov: Path) -> dict[tuple[str, int], int]:
    counts: dict[tuple[str, int], int] = defaultdict(int)
    places: list[tuple[str, int]] = []
    for line in lcov.read_text().splitlines():
        kind, _, rest = line.partition(":")
        if kind == "SF":
            built = Path(re.sub(r"^.*/execroot/[^/]+/|^/proc/self/cwd/", "", rest))
            places = origins(built) if built.exists() else []
        elif kind == "DA" and places:
            number, count = rest.split(",")[:2]
            counts[places[int(number) - 1]] += int(count)
    return {place: count for place, count in counts.items() if place[0].startswith(LAYERS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lcov", type=Path)
    parser.add_argument("--lines", action="store_true", help="list the lines never reached")
    options = parser.parse_args()
    counts = read_counts(options.lcov)
    if options.lines:
        for source, number in sorted(place for place, count in counts.items() if count == 0):
            print(f"{source}:{number}: {Path(source).read_text().splitlines()[number - 1].strip()}")
    for layer in LAYERS:
        lines = [count for (source, _), count in counts.items() if source.startswith(layer)]
        reached = sum(count != 0 for count in lines)
        share = reached / len(lines) if lines else 0
        print(f"{layer:<10} {reached:>6} of {len(lines):>6} lines, {share:.1%}")


if __name__ == "__main__":
    main()
