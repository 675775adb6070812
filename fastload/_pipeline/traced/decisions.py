"""The parts of a pipeline that runs the dataset's own code, which learn from its batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from fastload._compile.datasets.tree import innermost
from fastload._compile.detect_images import may_load_images
from fastload._compile.naming import described
from fastload._engines.engine import Engine
from fastload._engines.selection.choice import EngineSelection
from fastload._ir.errors import Unsupported
from fastload._pipeline.traced.fetcher import When
from fastload._pipeline.traced.file_hints import FileHints
from fastload._pipeline.traced.renderer import Renderer
from fastload._runtime import installation, patches
from fastload._tracing.outputs import Output
from fastload._tracing.profile import TraceProfile


class EngineChoice:
    """Chooses a GPU engine on the first images that one could render."""

    def __init__(
        self,
        select: Callable[[Sequence[Output]], EngineSelection],
        named: str | None,
    ) -> None:
        """`named` is the argument that asks for such an engine, if one does."""
        self.selection: EngineSelection | None = None
        self._select, self._named = select, named

    def __call__(self, outputs: Sequence[Output]) -> Engine | None:
        if not self.selection and outputs:
            self.selection = self._select(outputs)
        if not self.selection and self._named:
            raise RuntimeError(
                f"{self._named} cannot serve this loader: its images differ in size, or Python "
                "code goes on from their pixels. engine='auto' serves it on the CPU."
            )
        return self.selection.engine if self.selection else None


@dataclass(frozen=True)
class Tracing:
    when: When
    profile: TraceProfile
    renderer: Renderer
    engine: EngineChoice | None = None  # Without one, it is `cpu`.
    dataset: Any = None
    hints: FileHints | None = None

    def why_no_gain(self) -> str | None:
        is_off = self.when is When.WHERE_IT_PAYS and self.profile.pays is False
        return why_no_gain(self.dataset, self.profile) if is_off else None

    def warnings(self) -> dict[str, str]:
        """What the batches so far give cause for, by topic."""
        selection = self.engine and self.engine.selection
        found = {text: text for text in selection.warnings} if selection else {}
        # An unedited script's loader that opens no images is none of our business.
        if (cause := self.why_no_gain()) and (self.profile.area or not installation.current):
            found[NO_GAIN] = f"The dataset runs as it is: {cause}"
        return found


NO_GAIN = "no gain"  # A warning's topic.


def require_images(dataset: Any, *others: Any) -> None:
    """Raises Unsupported if nothing in it, or in the `others`, could be deferred."""
    if patch := patches.in_images():
        code = described(vars(Image.Image)[patch.rpartition(".")[2]])
        raise Unsupported(f"{patch} is patched with {code}, so Pillow must do the work.")
    if not may_load_images(dataset, *others):
        raise Unsupported(f"{_name(dataset)} refers to no library for images.")


def why_no_gain(dataset: Any, profile: TraceProfile) -> str:
    if not profile.area:
        return f"{_name(dataset)} decodes and transforms no image in a way that fastload speeds up."
    causes = [
        f"{cause} needs the pixels at once, and " for cause, _ in profile.early.most_common(1)
    ]
    return f"{''.join(causes)}the images and batches of {_name(dataset)} are too small to gain."


def _name(dataset: Any) -> str:
    return described(innermost(dataset)[0])
