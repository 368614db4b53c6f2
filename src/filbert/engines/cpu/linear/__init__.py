"""The kernel for linear leaves."""
