"""How a Forest's calls are answered: by one engine, or by a wrapper's members."""
