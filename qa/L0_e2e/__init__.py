"""End-to-end tests: `tritonclient` against the real server, with the training library as the truth."""
