"""Time the public calls beside the peers that a user would otherwise call: python -m bench.calls [topic ...]"""

import argparse
import pkgutil
from importlib import import_module
from pathlib import Path

from bench import calls
from bench.timing import ratio_table


def main() -> None:
    topics = [module.name for module in pkgutil.iter_modules(calls.__path__) if not module.name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m bench.calls", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="topic", help=f"any of {', '.join(topics)}; all by default")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="the real data sets; without it, synthetic only")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.topics) - set(topics)):
        parser.error(f"no such topic: {', '.join(unknown)}")
    for topic in arguments.topics or topics:
        comparisons = list(import_module(f"bench.calls.{topic}").comparisons(arguments.data))
        print(f"## {topic}\n\n{ratio_table(comparisons) if comparisons else 'Needs --data.'}\n", flush=True)


if __name__ == "__main__":
    main()
