from fastload._integrations.fastai.augment.batch_draws import Draws
from fastload._integrations.fastai.data.steps import is_pure
