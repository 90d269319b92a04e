# An n-dimensional array, described the way DLPack does it.
# The fields are those of tensor_msgs/msg/ExperimentalTensor; changing one changes the type hash.

# Kind of number: 0 signed, 1 unsigned, 2 floating point, 4 bfloat, 5 complex, 6 boolean.
uint8 dtype_code
# Width of one number.
uint8 dtype_bits
# Numbers per element: 1 unless the element is a short vector.
uint16 dtype_lanes

# Length of each axis. A scalar has none.
int64[] shape
# Elements, not bytes, from one index to the next on each axis. Left empty for packed row-major order.
int64[] strides
# Where in `data` the first element starts.
uint64 byte_offset

uint8[] data
