"""The backend's operators: a table of muDNN kernels, and compositions of those for the rest."""
