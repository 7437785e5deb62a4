"""Load, export and rescore results in the τ¹, τ², NeMo Gym, CSV, step and SFT formats."""
