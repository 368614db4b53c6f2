"""What a traced pipeline does to a row, as data: a formula for each feature, over any of the row's cells."""
