"""CatBoost's binary files and JSON exports, and its fitted objects."""
