// Written by moelite. The linker drops this file's data if self_test() is never called.
#include <algorithm>

#include "moelite.h"

namespace moelite {
namespace {

constexpr int kVectors = {{ vectors.pixels | length }};
const uint8_t kPixels[kVectors * kImageBytes] = {
{{ vectors.pixels | numbers }}
};
const int8_t kScores[kVectors * kClasses] = {
{{ vectors.scores | numbers }}
};
const uint8_t kRuns[kVectors * kExperts] = {
{{ vectors.runs | numbers }}
};

}  // namespace

int self_test() {
  int failures = 0;
  for (int i = 0; i < kVectors; ++i) {
    Result result;
    failures += !(classify(kPixels + i * kImageBytes, &result) &&
                  std::equal(result.scores, result.scores + kClasses, kScores + i * kClasses) &&
                  std::equal(result.runs, result.runs + kExperts, kRuns + i * kExperts));
  }
  return failures;
}

}  // namespace moelite
