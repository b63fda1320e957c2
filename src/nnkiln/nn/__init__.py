"""The layers that several formats share, written once in core ops. Data is channels-last."""
