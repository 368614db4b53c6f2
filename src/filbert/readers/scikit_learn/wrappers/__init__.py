"""scikit-learn's meta-estimators: searches, calibrators, thresholds, voters and bags, and how they are stored."""
