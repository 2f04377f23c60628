"""Patches for libraries other than torch."""

from musabridge.integrations import flash_attention, torchvision, transformers, triton
from musabridge.patching import patches_in

PATCHES = patches_in(flash_attention, torchvision, transformers, triton)
