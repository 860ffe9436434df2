"""The learning algorithms, in NumPy alone. Nothing here knows of medicine, files or HTTP."""
