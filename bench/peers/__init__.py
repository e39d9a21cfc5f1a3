"""What batchd is measured against, besides onnxruntime in-process."""
