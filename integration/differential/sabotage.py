"""python -m integration.differential.sabotage --guards 40"""

import argparse
import random
from collections import Counter
from concurrent.futures.process import BrokenProcessPool

from integration.differential import campaign, motifs


def outcomes(count, graphs, seed=0):
    """Remove `count` guards, one at a time, and yield each with the fault that random graphs then show, if any."""
    motifs.record()
    with campaign.Worker() as worker:
        guards = worker.perform("guards")
        for rule, index, text in random.Random(seed).sample(guards, min(count, len(guards))):
            try:
                yield rule, text, worker.perform("check_without_guard", rule, index, graphs)
            except BrokenProcessPool:
                yield rule, text, "abort"


def main():
    parser = argparse.ArgumentParser("python -m integration.differential.sabotage", description=outcomes.__doc__)
    parser.add_argument("--guards", type=int, default=40)
    parser.add_argument("--graphs", type=int, default=60, help="at most, for each guard")
    parser.add_argument("--seed", type=int, default=0)
    given, kinds = parser.parse_args(), Counter()
    for rule, text, kind in outcomes(given.guards, given.graphs, given.seed):
        kinds[kind or "not noticed"] += 1
        print(f"{kind or 'not noticed':12} {rule}: {text}", flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in kinds.most_common()))


if __name__ == "__main__":
    main()
