from fastload._fastai.augment.batch_draws import Draws
from fastload._fastai.data.steps import is_pure
