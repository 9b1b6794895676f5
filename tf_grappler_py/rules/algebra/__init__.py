"""Element-wise algebra. Subnormal numbers are left out of account, as TensorFlow's CPU kernels flush them."""
