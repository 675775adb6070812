from fastload._capture import workers
from fastload._capture.datasets.leaves import array_records
from fastload._capture.identity import Unsupported
from fastload._capture.transforms.compose import capture_transform
from fastload._capture.transforms.settings import TransformSettings
