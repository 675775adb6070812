from fastload import _core
from fastload._model import exactness, operations
from fastload._model.recipe import Recipe, StepKind
from fastload._model.sources import Sources
