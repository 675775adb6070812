from fastload import _core
from fastload._model import draws, exactness, operations
from fastload._model.chance import Library
from fastload._model.recipe import Recipe
from fastload._model.sources import Sources
