"""ResNet-50 in TensorFlow and PyTorch. The way in is `workloads.training`."""
