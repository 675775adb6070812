from fastload._pipeline.collate import Collator
from fastload._pipeline.compiled import builder as known
from fastload._pipeline.compiled.builder import some_samples
from fastload._pipeline.traced import spilling
