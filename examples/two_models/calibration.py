"""Writes the digits' samples as calibration data: `python calibration.py SAMPLES OUT.npz`."""

import sys

import numpy as np

rows = np.loadtxt(sys.argv[1], np.float32)
np.savez(sys.argv[2], pixels=rows[:, 1:].reshape(-1, 1, 8, 8))
