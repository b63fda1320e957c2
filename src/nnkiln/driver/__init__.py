"""The options, and the pipeline from a file to a package. The API and the commands call this."""
