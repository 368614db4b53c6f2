"""Interventional SHAP values, against a population."""
