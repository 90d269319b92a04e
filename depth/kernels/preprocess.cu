// From the camera's pixels to the network's input, with the filters of OpenCV's INTER_AREA and INTER_CUBIC.
// Every kernel is right for any launch shape, which lets the tests run it as a single CPU thread.

struct Picture {
    const unsigned char* data;
    int height, width, row_step;

    // The border repeats outwards.
    __device__ const unsigned char* pixel(int y, int x) const {
        return data + (long long)min(max(y, 0), height - 1) * row_step + 3 * min(max(x, 0), width - 1);
    }
};

// A filter covers source pixels first..last of one axis, for one target pixel.
// Positions are kept as integer fractions: a float is too coarse at the far end of a 4K row.

struct AreaFilter {
    int first, last, start, source, target;

    __device__ AreaFilter(int index, int source, int target)
        : start(index * source), source(source), target(target) {
        first = start / target;
        last = (start + source - 1) / target;
    }

    __device__ float weight(int tap) const {
        const int overlap = min((tap + 1) * target, start + source) - max(tap * target, start);
        return __fdividef(overlap, source);
    }
};

struct CubicFilter {
    int first, last;
    float fraction;

    __device__ CubicFilter(int index, int source, int target) {
        // The centre plus one, so that the division never rounds a negative number.
        const int numerator = (2 * index + 1) * source + target;
        first = numerator / (2 * target) - 2;
        last = first + 3;
        fraction = float(numerator % (2 * target)) / (2 * target);
    }

    __device__ float weight(int tap) const {
        const float a = -0.75f;
        const float d = fabsf(tap - first - 1 - fraction);
        return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
    }
};

template <class Filter>
__device__ void filter_pixel(const Picture& picture, int height, int width, int index, float* colour) {
    const Filter rows(index / width, picture.height, height);
    const Filter columns(index % width, picture.width, width);
    float sum[3] = {};
    for (int y = rows.first; y <= rows.last; ++y) {
        const float row_weight = rows.weight(y);
        for (int x = columns.first; x <= columns.last; ++x) {
            const float weight = row_weight * columns.weight(x);
            const unsigned char* pixel = picture.pixel(y, x);
            for (int c = 0; c < 3; ++c) sum[c] += weight * pixel[c];
        }
    }
    for (int c = 0; c < 3; ++c) colour[c] = fminf(fmaxf(rintf(sum[c]), 0), 255);
}

__device__ void resize_pixel(const Picture& picture, int height, int width, int cubic, int index, float* colour) {
    if (cubic) {
        filter_pixel<CubicFilter>(picture, height, width, index, colour);
    } else {
        filter_pixel<AreaFilter>(picture, height, width, index, colour);
    }
}

// out: [height, width, 3], in the source's channel order.
extern "C" __global__ void resize_to_bytes(
    const unsigned char* source, int source_height, int source_width, int row_step,
    int height, int width, int cubic, unsigned char* out) {
    const Picture picture{source, source_height, source_width, row_step};
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < height * width; i += gridDim.x * blockDim.x) {
        float colour[3];
        resize_pixel(picture, height, width, cubic, i, colour);
        for (int c = 0; c < 3; ++c) out[3 * i + c] = (unsigned char)colour[c];
    }
}

// out: [3, height, width], normalised RGB.
extern "C" __global__ void resize_to_input(
    const unsigned char* source, int source_height, int source_width, int row_step,
    int height, int width, int cubic, int red_channel,
    float mean_r, float mean_g, float mean_b, float deviation_r, float deviation_g, float deviation_b,
    float* out) {
    const Picture picture{source, source_height, source_width, row_step};
    const int plane = height * width;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < plane; i += gridDim.x * blockDim.x) {
        float colour[3];
        resize_pixel(picture, height, width, cubic, i, colour);
        const float red = red_channel == 0 ? colour[0] : colour[2];
        const float blue = red_channel == 0 ? colour[2] : colour[0];
        out[i] = (red / 255 - mean_r) / deviation_r;
        out[plane + i] = (colour[1] / 255 - mean_g) / deviation_g;
        out[2 * plane + i] = (blue / 255 - mean_b) / deviation_b;
    }
}
