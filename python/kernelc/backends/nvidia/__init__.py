"""Names that libraries import from Triton's NVIDIA back end."""
