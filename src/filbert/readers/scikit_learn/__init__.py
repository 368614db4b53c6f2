"""scikit-learn's fitted estimators, which are stored as Treelite checkpoints."""
