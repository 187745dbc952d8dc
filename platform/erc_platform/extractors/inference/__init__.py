"""Running pretrained networks: devices, precision and batching."""
