"""GNAM, the file format of Intel's GNA plugin: integer layers over one memory image."""
