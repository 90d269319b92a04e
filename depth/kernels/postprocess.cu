// From the network's outputs to metres at camera size.
// Every kernel is right for any block size, which lets the tests run it as a single CPU thread.
//
// The sky's depth is an exact quantile, found without sorting. Positive floats order as their bits do, so
// the wanted value is picked one byte at a time from the top: count the candidates by their next byte,
// then keep the bin that holds the wanted rank.

#include "bilinear.cuh"

constexpr int DIGITS = 256;
constexpr int TOP_SHIFT = 24;

struct Selection {
    unsigned counts[DIGITS];  // all zero between rounds
    unsigned bits;            // the bytes picked so far; 0 at the end if there was no candidate
    unsigned rank;            // among the candidates that begin with those bytes
    unsigned any_valid;       // of the frame's pixels, sky included; zero between frames
};

__device__ bool is_valid(float metres) { return metres > 0 && isfinite(metres); }

extern "C" __global__ void count_digits(
    const float* raw, const float* sky, int pixels, float metres_per_unit, float sky_threshold,
    int shift, Selection* selection) {
    __shared__ unsigned counts[DIGITS];
    for (int digit = threadIdx.x; digit < DIGITS; digit += blockDim.x) counts[digit] = 0;
    __syncthreads();

    const unsigned picked_mask = shift == TOP_SHIFT ? 0 : ~0u << (shift + 8);
    const unsigned picked = selection->bits & picked_mask;
    bool any_valid = false;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < pixels; i += gridDim.x * blockDim.x) {
        const float metres = raw[i] * metres_per_unit;
        const unsigned bits = __float_as_uint(metres);
        const bool is_sky = sky[i] >= sky_threshold;
        any_valid |= is_valid(metres);
        if (!is_sky && is_valid(metres) && (bits & picked_mask) == picked) {
            atomicAdd(&counts[(bits >> shift) % DIGITS], 1u);
        }
    }
    if (shift == TOP_SHIFT && any_valid) selection->any_valid = 1;
    __syncthreads();

    for (int digit = threadIdx.x; digit < DIGITS; digit += blockDim.x) {
        if (counts[digit]) atomicAdd(&selection->counts[digit], counts[digit]);
    }
}

// One block. `blank_frames` is host memory, touched only for a frame with no valid pixel.
extern "C" __global__ void pick_digit(
    int shift, int percentile, Selection* selection, volatile unsigned* blank_frames) {
    __shared__ unsigned counts[DIGITS];
    for (int digit = threadIdx.x; digit < DIGITS; digit += blockDim.x) {
        counts[digit] = selection->counts[digit];
        selection->counts[digit] = 0;
    }
    __syncthreads();
    if (threadIdx.x != 0) return;

    unsigned rank = selection->rank;
    if (shift == TOP_SHIFT) {
        unsigned long long total = 0;
        for (int digit = 0; digit < DIGITS; ++digit) total += counts[digit];
        rank = total ? (total - 1) * percentile / 100 : 0;
        selection->bits = 0;
        if (!selection->any_valid) *blank_frames = *blank_frames + 1;
        selection->any_valid = 0;
    }
    // No early exit, so that the loads can run ahead of the sum.
    unsigned seen = 0, picked = 0, below = 0;
    for (int digit = 0; digit < DIGITS; ++digit) {
        seen += counts[digit];
        if (seen <= rank) {
            picked = digit + 1;
            below = seen;
        }
    }
    if (seen) selection->bits |= picked << shift;
    selection->rank = rank - below;
}

extern "C" __global__ void fill_sky(
    const float* raw, const float* sky, int pixels, float metres_per_unit, float sky_threshold,
    float sky_cap, const Selection* selection, float* out) {
    const float far_ground = __uint_as_float(selection->bits);
    const float not_a_number = __uint_as_float(0x7fc00000);
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < pixels; i += gridDim.x * blockDim.x) {
        const float metres = raw[i] * metres_per_unit;
        if (sky[i] >= sky_threshold && far_ground > 0) {
            out[i] = fminf(far_ground, sky_cap);
        } else {
            out[i] = is_valid(metres) ? metres : not_a_number;
        }
    }
}

extern "C" __global__ void enlarge(
    const float* source, int source_height, int source_width, int height, int width, float* out) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < height * width; i += gridDim.x * blockDim.x) {
        const Neighbours rows(i / width, source_height, height);
        const Neighbours columns(i % width, source_width, width);
        const float* upper = source + rows.low * source_width;
        const float* lower = source + rows.high * source_width;
        out[i] = rows.blend(
            columns.blend(upper[columns.low], upper[columns.high]),
            columns.blend(lower[columns.low], lower[columns.high]));
    }
}
