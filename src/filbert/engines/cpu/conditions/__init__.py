"""Which rows meet each distinct condition: the first half of the bit-sliced and SHAP kernels."""
