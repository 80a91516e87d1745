"""What a request asks beyond the best labeling."""

from app.schemas.request import SolveOptions
from app.translation.models import NamedModel
from solvers.engine.questions import Questions
from solvers.runtime.jit import U8


def read_questions(options: SolveOptions, named: NamedModel, parts: dict[str, U8]) -> tuple[frozenset[str], Questions]:
    """The run's `include` and `questions`."""
    return frozenset(options.include or ()), Questions()
