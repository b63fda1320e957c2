"""From an optimised graph to C: `plan`, then `kernel`, then `c`, then `package`."""
