"""Writers of model files. Each takes the core IR."""
