"""The layout optimizer: moves the channels of images to the axis where the device computes best."""
