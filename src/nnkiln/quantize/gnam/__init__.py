"""Quantises a float model into GNAM layers.

`lowering` turns the graph into `signals`, each of which is what one layer can compute in real
numbers. `statistics` measures them on calibration data, and `emission` makes integers of them.
"""
