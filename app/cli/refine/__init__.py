"""`labelfield refine`: makes a rough segmentation follow its photo's edges, with a dense CRF."""

import argparse
import math
from pathlib import Path

from app.cli.exits import Exit

_EXIT_HELP = (
    "exit codes: 0 everything was refined; 1 the service or the output failed; 2 bad options or input; "
    "3 too large; 130 interrupted"
)


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "refine",
        help="make a rough mask, or a network's output, follow a photo's edges",
        description="Refines a rough segmentation with a dense CRF. Given folders, it pairs their files by name.",
        epilog=_EXIT_HELP,
    )
    parser.add_argument("photo", metavar="PHOTO", type=Path, help="PNG, JPEG, TIFF, .npy or NIfTI; or a folder")
    parser.add_argument(
        "rough", metavar="ROUGH", type=Path, help="a mask, a colour annotation, probabilities or logits; or a folder"
    )
    parser.add_argument(
        "-o", "--output", metavar="OUT", type=Path, required=True, help=".png, .tif, .npy, .nii or .nii.gz; or a folder"
    )
    parser.add_argument("--url", help="use the service there, with the key in LABELFIELD_API_KEY, not this process")

    reading = parser.add_argument_group("how to read ROUGH")
    reading.add_argument(
        "--as", dest="kind", choices=["labels", "probs", "logits"], help="what it holds (default: told from its values)"
    )
    reading.add_argument("--label-axis", type=int, metavar="N", help="of an array (default: told from its shape)")
    reading.add_argument(
        "--unknown", type=_pixel, metavar="VALUE", help="marks pixels to fill in: 255, or 0,0,0, or transparent"
    )
    reading.add_argument(
        "--confidence", type=_confidence, default=0.8, metavar="P", help="in a mask's labels (default: %(default)s)"
    )
    reading.add_argument("--stretch", action="store_true", help="resize it to PHOTO even if its proportions differ")

    model = parser.add_argument_group("how to refine")
    model.add_argument(
        "--strength", type=_positive, default=1.0, metavar="N", help="more overrules ROUGH more (default: 1)"
    )
    model.add_argument(
        "--sigma-space",
        type=_positive,
        metavar="N",
        help="how far a label spreads, in pixels or a NIfTI's units (default: 6%% of the photo's size)",
    )
    model.add_argument(
        "--sigma-image",
        type=_positive,
        metavar="N",
        help="which values count as alike (default: 4%% of their range along ROUGH's borders)",
    )
    model.add_argument("--iterations", type=int, default=10, metavar="N", help="(default: %(default)s)")
    parser.set_defaults(command=_refine)


def _refine(arguments: argparse.Namespace) -> Exit:
    # The other commands start without NumPy and the solvers.
    from app.cli.refine.command import refine

    return refine(arguments)


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} must be a number above 0")
    return number


def _confidence(text: str) -> float:
    if not 0.5 < (number := float(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} must lie between 0.5 and 1")
    return number


def _pixel(text: str) -> tuple[int, ...]:
    if text == "transparent":
        return (0, 0, 0, 0)
    try:
        values = tuple(bytes.fromhex(text[1:])) if text.startswith("#") else tuple(map(int, text.split(",")))
    except ValueError:
        values = ()
    if len(values) not in (1, 3, 4):
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number, R,G,B, #RRGGBB or transparent")
    return values
