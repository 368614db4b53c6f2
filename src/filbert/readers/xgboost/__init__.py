"""XGBoost's three file formats, and its fitted objects."""
