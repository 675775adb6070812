"""One rule for each transform that is understood, by the full name of its class."""

from fastload._compile.transforms.rules import augmentations, basics, policies, timm

RULES = {**basics.RULES, **augmentations.RULES, **policies.RULES, **timm.RULES}
