"""Patches for libraries other than torch."""

from musabridge.integrations import flash_attention, older_triton, torchvision, transformers, triton, vllm
from musabridge.patching import patches_in

PATCHES = patches_in(flash_attention, older_triton, torchvision, transformers, triton, vllm)
