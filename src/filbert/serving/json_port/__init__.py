"""The JSON port: processes beside Triton that turn rows of ordinary JSON into its requests, and back."""
