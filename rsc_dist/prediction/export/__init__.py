"""Writing a model to hand over: its weights, one ONNX graph and a model card."""
