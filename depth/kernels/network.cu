// The network's steps that PyTorch is slow at, on half-precision maps stored channels-last.
// A thread takes eight channels of one pixel, which is one 16-byte load.

struct alignas(16) Eight {
    unsigned short bits[8];

    // Inline PTX, so that compiling needs no CUDA header.
    __device__ float get(int i) const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits[i]));
        return value;
    }

    __device__ void set(int i, float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits[i]) : "f"(value)); }
};

extern "C" __global__ void add_bias(Eight* map, const Eight* bias, int count, int groups, int relu) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    Eight values = map[index];
    const Eight added = bias[index % groups];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const float sum = values.get(i) + added.get(i);
        values.set(i, relu && sum < 0 ? 0 : sum);  // NaN stays NaN
    }
    map[index] = values;
}

// Bilinear, with aligned corners.
extern "C" __global__ void resize(
    const Eight* source, Eight* target, int groups, int source_height, int source_width, int height, int width) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= height * width * groups) return;
    const int group = index % groups, pixel = index / groups;
    const float y = pixel / width * (float(source_height - 1) / max(height - 1, 1));
    const float x = pixel % width * (float(source_width - 1) / max(width - 1, 1));
    const int top = min(int(y), source_height - 1), bottom = min(top + 1, source_height - 1);
    const int left = min(int(x), source_width - 1), right = min(left + 1, source_width - 1);
    const float down = y - top, across = x - left;
    const Eight a = source[(top * source_width + left) * groups + group];
    const Eight b = source[(top * source_width + right) * groups + group];
    const Eight c = source[(bottom * source_width + left) * groups + group];
    const Eight d = source[(bottom * source_width + right) * groups + group];
    Eight result;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const float upper = a.get(i) + across * (b.get(i) - a.get(i));
        const float lower = c.get(i) + across * (d.get(i) - c.get(i));
        result.set(i, upper + down * (lower - upper));
    }
    target[index] = result;
}
