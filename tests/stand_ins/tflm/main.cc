// Prints the self-test's failures and the labels, and then a result for each image on standard input.
#include <cstdio>

#include "moelite.h"

int main() {
  std::printf("%d%c", moelite::self_test(), 0);
  for (const char* label : moelite::kLabels) std::printf("%s%c", label, 0);
  uint8_t pixels[moelite::kImageBytes];
  for (moelite::Result result; std::fread(pixels, sizeof pixels, 1, stdin) && moelite::classify(pixels, &result);) {
    std::printf("%d %f", result.index, static_cast<double>(result.probability));
    for (int score : result.scores) std::printf(" %d", score);
    for (int runs : result.runs) std::printf(" %d", runs);
    std::printf("\n");
  }
}
