// Written by moelite.
#pragma once

#include <cstddef>
#include <cstdint>

// Optimised kernels such as CMSIS-NN may need more: define this, and see arena_used_bytes().
#ifndef MOELITE_ARENA_BYTES
#define MOELITE_ARENA_BYTES {{ arena }}
#endif

namespace moelite {

constexpr int kHeight = {{ height }};
constexpr int kWidth = {{ width }};
constexpr int kChannels = {{ channels }};
constexpr int kImageBytes = kHeight * kWidth * kChannels;
constexpr int kClasses = {{ labels | length }};
constexpr int kExperts = {{ experts | length }};

extern const char* const kLabels[kClasses];  // UTF-8
extern const char* const kExpertNames[kExperts];

struct Result {
  int index;
  const char* label;
  float probability;
  int8_t scores[kClasses];
  uint8_t runs[kExperts];  // how often each of kExpertNames ran
};

// `pixels` is kImageBytes from 0 to 255, row by row, with each pixel's channels together.
// The first call loads the model. False if the arena is too small. Not re-entrant.
bool classify(const uint8_t* pixels, Result* result);

size_t arena_used_bytes();
{% if vectors %}

// Classifies stored images, and returns how many results are not PyTorch's: 0 is a pass.
int self_test();
{% endif %}

}  // namespace moelite
