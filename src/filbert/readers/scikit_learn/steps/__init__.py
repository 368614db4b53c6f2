"""scikit-learn's pipelines. Following each column through the fitted steps leaves a recipe for each feature."""
