"""Export successful episodes as training data for supervised fine-tuning (SFT)."""
