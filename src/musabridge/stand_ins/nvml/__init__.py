"""NVIDIA's management library and `nvidia-smi`, over the vendor's MTML.

None of it needs torch: a program may choose its card by the free memory before it sets the mask.
"""
