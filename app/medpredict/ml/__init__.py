"""The learning algorithms, in NumPy. Nothing here knows about medicine, files or HTTP.

Start with `logistic.py` and `forest.py`. The default model for a new task is in `additive.py`.
"""
