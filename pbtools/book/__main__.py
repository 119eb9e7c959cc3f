"""The command line of `make book`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from pbtools.book.site import build
from pbtools.course.release import find_checkout
from pbtools.errors import PBToolsError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m pbtools.book",
        description="Build the web book from solutions/ and docs/, without running the labs.",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("build/book"),
        metavar="DIR",
        help="where to write it; only an earlier book is replaced (default: build/book)",
    )
    parser.add_argument(
        "--without-solutions",
        action="store_true",
        help="leave out the solutions and model answers, for a marked class",
    )
    parser.add_argument(
        "--repository",
        metavar="URL",
        help="the course's GitHub repository; with it, each lab has an Open in Colab link",
    )
    args = parser.parse_args(argv)
    try:
        build(find_checkout(), args.out, not args.without_solutions, args.repository)
    except (PBToolsError, OSError) as error:
        print(f"pbtools: {error}", file=sys.stderr)
        return 1
    print(f"The book is built. Open {args.out / 'index.html'} in a browser.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
