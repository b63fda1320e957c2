"""Quantises a float model into GNAM layers.

`lowering` turns the graph into `signals`: vectors of real numbers that one layer can compute each.
`statistics` measures their ranges on calibration data, `scales` picks their scale factors, and
`emission` makes the integer layers. `assembly` runs these steps in order.
"""
