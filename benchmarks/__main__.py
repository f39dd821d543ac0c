"""`python -m benchmarks [--json] [--smoke] [AREA ...]`."""

import argparse
import json
import os
import pkgutil
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from importlib import import_module

import benchmarks


def main() -> None:
    areas = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if not m.name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=benchmarks.__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of {', '.join(areas)}; all by default")
    parser.add_argument("--json", action="store_true", help="print a list of {name, ours, peer, target, met}")
    parser.add_argument("--smoke", action="store_true", help="run at tiny sizes, and print no figures")
    arguments = parser.parse_args()
    if arguments.smoke:
        os.environ[benchmarks.SMOKE_VARIABLE] = "1"
    if unknown := set(arguments.areas) - set(areas):
        parser.error(f"there is no area {', '.join(sorted(unknown))}")

    rows = []
    with redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        for area in arguments.areas or areas:
            print(f"{area}:", flush=True)
            for row in import_module(f"benchmarks.{area}").measure():
                if arguments.smoke:
                    print(f"  ran    {row.name}", flush=True)
                    continue
                peer = "" if row.peer is None else f", peer {row.peer:.5g}"
                verdict = "met   " if row.met else "MISSED"
                print(f"  {verdict} {row.name}: {row.ours:.5g}{peer} (target {row.target})", flush=True)
                rows.append(asdict(row) | {"met": bool(row.met)})
    if arguments.json:
        print(json.dumps(rows, indent=2, default=float))


if __name__ == "__main__":
    main()
