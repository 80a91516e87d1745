"""Finding a model's parameters: by likelihood, for accuracy, or by EM from the data alone."""
