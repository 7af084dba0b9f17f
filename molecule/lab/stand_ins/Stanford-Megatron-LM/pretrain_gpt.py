"""Counts steps, and logs and saves as the original does. It trains nothing."""

import argparse
import os
import sys
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for option in ("--vocab-file", "--merge-file"):
        parser.add_argument(option, type=argparse.FileType(), required=True)
    for option in ("--save", "--load", "--data-path"):
        parser.add_argument(option, type=Path, required=True)
    for option in ("--train-iters", "--exit-interval", "--stand-in-crash-at"):
        parser.add_argument(option, type=int)
    parser.add_argument("--stand-in-loss", default="1.0E+00")
    args, _ = parser.parse_known_args()

    Path(f"{args.data_path}.idx").read_text()
    # The original compiles its kernels here.
    Path(__file__).with_name("build").mkdir(exist_ok=True)
    tracker = "latest_checkpointed_iteration.txt"
    if os.environ["RANK"] == "0":
        start = int((args.load / tracker).read_text()) if (args.load / tracker).exists() else 0
        print(f"from step {start} on {os.environ['WORLD_SIZE']} ranks:", *sys.argv[1:])
        for step in range(start + 1, (args.exit_interval or args.train_iters) + 1):
            if step == args.stand_in_crash_at:
                raise RuntimeError("HIP out of memory")
            print(f" iteration {step}/ {args.train_iters} | lm loss: {args.stand_in_loss} |")
            (args.save / tracker).write_text(str(step))


if __name__ == "__main__":
    main()
