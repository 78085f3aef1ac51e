"""Using a method on new video: trained models, spotting, and ONNX."""
