"""Models that were not fitted here: an equation or an ONNX file in, and an equation out."""
