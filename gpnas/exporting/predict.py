"""Label images, as CSV: python predict.py PATH..."""

import argparse
import sys
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="image files or folders")
    arguments, here = parser.parse_args(), Path(__file__).resolve().parent
    sys.path.insert(0, str(here / "lib"))  # the part of gpnas that this model needs
    from gpnas.data.image_files import list_inputs
    from gpnas.errors import UserError
    from gpnas.runtime.labeller import Labeller

    try:
        paths = list_inputs(arguments.paths)
        Labeller.open(here, here / "plugins", trust=True).print_labels(paths)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
