"""CatBoost's JSON export, and its fitted objects."""
