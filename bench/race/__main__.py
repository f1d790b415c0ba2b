"""Race cylogit against the fastest peer on each problem, to the same accuracy."""

import argparse
import json
import logging
import math
import os
from pathlib import Path

from bench import problems
from bench.race import report, search, stored
from bench.race.problem import Problem
from bench.race.track import Run, Setting, Track

log = logging.getLogger("bench.race")


def parse_arguments() -> argparse.Namespace:
    """Read the command line, and expand its groups into problems."""
    parser = argparse.ArgumentParser(prog="python -m bench.race", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="problems, or the groups core and added (default: all)")
    add("--data", type=Path, help="folder of real data sets; without it, synthetic problems only")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--search", action="store_true", help="try every peer again, and store the fastest")
    mode("--quick", action="store_true", help="time only cylogit, against the stored peer times")
    add("--threads", type=int, default=0, help="cylogit's n_jobs and BLAS threads")
    add("--build", choices=["baseline", "avx2", "avx512"], help="force a build of the kernels")
    add("--adelie", metavar="PYTHON", help="the interpreter of adelie's own environment")
    add("--json", type=Path, help="write the results to this file")
    add("--markdown", type=Path, help="write the table to this file")
    add("--verbose", action="store_true", help="show every run")
    args = parser.parse_args()

    asked = args.names or list(problems.GROUPS)
    if unknown := set(asked) - set(problems.RECIPES) - set(problems.GROUPS):
        parser.error(f"unknown: {', '.join(unknown)}; the problems: {', '.join(problems.RECIPES)}")
    args.names = []
    for name in dict.fromkeys(n for word in asked for n in problems.GROUPS.get(word, [word])):
        source = problems.RECIPES[name].source
        if callable(source) or (args.data and (args.data / f"{source}.npz").exists()):
            args.names.append(name)
        elif args.data or name in asked:
            parser.error(f"{name} needs {source}.npz in the folder given by --data")
    return args


def race(name: str, track: Track, args: argparse.Namespace) -> report.Row | None:
    """Time cylogit and the peers on one problem."""
    folder = problems.cached_folder(name, args.data)
    problem = Problem.load(folder)
    checksum = problem.checksum
    record = stored.read().get(name)
    if record and not math.isclose(record["checksum"], checksum, rel_tol=1e-8):
        log.warning("%s is not the data that the stored results were made from", name)
        record = None
    if args.quick and not record:
        log.warning("%s is skipped: --quick needs the results that --search stores", name)
        return None

    heat = search.Heat(track, folder, record["optimum"] if record else None)
    ours = heat.run(Setting("cylogit", threads=args.threads), search.THOROUGH)
    peers = stored.finalists(record) if record and not args.search else []
    if args.quick:
        if record and heat.excess(Run(ours.setting, objective=record["optimum"])) > search.ACCURACY:
            log.warning("%s: cylogit is below the stored optimum; run it with --search", name)
    elif peers and track.has(peers[0].setting.entrant):
        peers = search.retime(heat, peers)
    elif args.search or not record or peers:
        peers = search.search(heat, problem, problems.RECIPES[name].favourite)
    if args.search:
        stored.write(name, checksum, heat, search.contenders(peers))
    group = next(group for group, members in problems.GROUPS.items() if name in members)
    row = report.make_row(name, group, heat, ours, peers)
    log.info("  ".join([*report.cells(row), row.get("note", "")]))
    return row


def main() -> None:
    """Run the race and report it."""
    args = parse_arguments()
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.DEBUG if args.verbose else logging.INFO)
    if args.build:
        os.environ["CYLOGIT_KERNELS"] = args.build
    with Track({"adelie": os.path.abspath(args.adelie)} if args.adelie else {}) as track:
        rows = [row for name in args.names if (row := race(name, track, args))]
    results = {
        "hardware": report.hardware(),
        "versions": track.versions,
        "quick": args.quick,
        "threads": args.threads,
        "rows": rows,
    }
    table = report.markdown(results)
    print(table)
    if args.markdown:
        args.markdown.write_text(table + "\n")
    if args.json:
        args.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
