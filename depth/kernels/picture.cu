// The debug picture: depth in colours, and a caption over it.
// Every kernel is right for any launch shape, which lets the tests run it as a single CPU thread.

// palette: [256, 3]; out: [pixels, 3].
extern "C" __global__ void paint(
    const float* metres, int pixels, float nearest, float levels_per_metre, const unsigned char* palette,
    unsigned char* out) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < pixels; i += gridDim.x * blockDim.x) {
        const float depth = metres[i];
        const int level = int(rintf(fminf(fmaxf((depth - nearest) * levels_per_metre, 0.0f), 255.0f)));
        for (int c = 0; c < 3; ++c) out[3 * i + c] = isfinite(depth) ? palette[3 * level + c] : 0;
    }
}

// Blends white into picture [height, width, 3] by a mask that may hang over its edges.
extern "C" __global__ void stamp(
    const unsigned char* mask, int mask_height, int mask_width, int top, int left, int height, int width,
    unsigned char* picture) {
    const int count = mask_height * mask_width;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        const int y = top + i / mask_width, x = left + i % mask_width;
        if (y < 0 || y >= height || x < 0 || x >= width) continue;
        unsigned char* pixel = picture + 3 * (y * width + x);
        for (int c = 0; c < 3; ++c) pixel[c] += ((255 - pixel[c]) * mask[i] + 127) / 255;
    }
}
