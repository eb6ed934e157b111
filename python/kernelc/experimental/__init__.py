"""Triton's experimental packages, so that libraries which import them still load."""
