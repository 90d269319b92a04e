"""The arithmetic before and after the network, once for the CPU and once for the GPU."""
