"""python -m integration.differential --graphs 20000 --jobs 2"""

import argparse
import sys

from integration.differential import campaign


def main():
    parser = argparse.ArgumentParser("python -m integration.differential", description=campaign.run.__doc__)
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first graph")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--rule", action="append", default=[], help="build graphs around this rule's cases")
    parser.add_argument("--explain", type=int, default=5, help="how many failures to shrink")
    given = parser.parse_args()

    def show(failure):
        focus = "".join(f" --rule {name}" for name in given.rule)
        print(f"{failure}\n  repeat: {parser.prog} --graphs 1 --seed {failure.seed}{focus}", flush=True)

    seeds = range(given.seed, given.seed + given.graphs)
    summary = campaign.run(seeds, given.jobs, given.rule, given.explain, show)
    print(f"{summary.graphs} graphs, {len(summary.failures)} failed")
    print(f"replaced, as TensorFlow aborts or hangs on them unoptimized: {len(summary.replaced)} {summary.replaced}")
    print("runs:", ", ".join(f"{count} {outcome}" for outcome, count in summary.runs.most_common()))
    print(f"{len(summary.rules)} rules fired {summary.rules.total()} times")
    print("default rules that never fired:", ", ".join(summary.never_fired) or "none")
    return 1 if summary.failures else 0


if __name__ == "__main__":
    sys.exit(main())
