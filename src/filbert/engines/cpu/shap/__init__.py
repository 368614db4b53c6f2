"""The SHAP kernel."""
