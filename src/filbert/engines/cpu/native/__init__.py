"""From the sources of the kernels to the one library that holds them, and from that library into this process."""
