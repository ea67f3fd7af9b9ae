# Its values are the defaults of evenmix.model.options.OptimOptions.
name: adamw
