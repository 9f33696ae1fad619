// Written by moelite.
#include "moelite.h"

#include <algorithm>
#include <cmath>
#include <new>

#include "tensorflow/lite/micro/micro_allocator.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
#include "tensorflow/lite/schema/schema_generated.h"

namespace moelite {

extern const unsigned char* const kModels[];

namespace {

using tflite::MicroInterpreter;

constexpr int kModelCount = {{ models | length }};
constexpr float kLogitScale = {{ logit_scale }};

alignas(16) uint8_t arena[MOELITE_ARENA_BYTES];
alignas(MicroInterpreter) uint8_t storage[kModelCount][sizeof(MicroInterpreter)];
MicroInterpreter* interpreters[kModelCount];

bool load() {
  static tflite::MicroMutableOpResolver<{{ operators | length }}> resolver;
{% for operator in operators %}
  resolver.Add{{ operator }}();
{% endfor %}
  tflite::MicroAllocator* allocator = tflite::MicroAllocator::Create(arena, sizeof(arena));
  for (int i = 0; i < kModelCount; ++i) {
    interpreters[i] = new (storage[i]) MicroInterpreter(tflite::GetModel(kModels[i]), resolver, allocator);
    if (interpreters[i]->AllocateTensors() != kTfLiteOk) return false;
  }
  return true;
}

bool is_loaded() {
  static const bool loaded = load();
  return loaded;
}

int best(const int8_t* values, int count) { return static_cast<int>(std::max_element(values, values + count) - values); }

{% if routed_here or not gated %}
// The models share the arena, so an output is only valid until the next one runs.
const int8_t* run(int model, const uint8_t* pixels) {
  int8_t* input = interpreters[model]->input(0)->data.int8;
  for (int i = 0; i < kImageBytes; ++i) input[i] = static_cast<int8_t>(pixels[i] - 128);
  return interpreters[model]->Invoke() == kTfLiteOk ? interpreters[model]->output(0)->data.int8 : nullptr;
}

{% endif %}
{% if not gated %}
bool score(const uint8_t* pixels, Result* result) {
  const int8_t* logits = run(0, pixels);
  if (logits == nullptr) return false;
  std::copy_n(logits, kClasses, result->scores);
  result->runs[0] = 1;
  return true;
}
{% elif routed_here %}
constexpr int8_t kScoreFloor = {{ score_floors[routed_here.order] }};
constexpr int kThresholds[] = { {{- routed_here.thresholds | join(", ") -}} };
constexpr int kPlaceByName[kExperts] = { {{- name_order | join(", ") -}} };
constexpr int8_t kWeights[256] = {
{{ routed_here.weights | numbers }}
};

int margin(const int8_t* scores) {
  const int first = best(scores, kClasses);
  int second = -128;
  for (int c = 0; c < kClasses; ++c) {
    if (c != first && scores[c] > second) second = scores[c];
  }
  return scores[first] - second;
}

bool score(const uint8_t* pixels, Result* result) {
  const int8_t* gate = run(0, pixels);
  if (gate == nullptr) return false;
  std::copy_n(gate, kClasses, result->scores);
  std::fill_n(result->runs, kExperts, 0);
  int8_t waiting[kExperts];
  for (int e = 0; e < kExperts; ++e) waiting[e] = std::max(gate[kClasses + e], kScoreFloor);
  const int top = waiting[best(waiting, kExperts)];
  int32_t sums[kClasses] = {}, total = 0;
  for (const int threshold : kThresholds) {
    if (margin(result->scores) > threshold) break;
    const int expert = best(waiting, kExperts);
    const int weight = kWeights[top - waiting[expert]];
    const int8_t* logits = run(1 + expert, pixels);
    if (logits == nullptr) return false;
    waiting[expert] = -128;
    result->runs[kPlaceByName[expert]] = 1;
    total += weight;
    for (int c = 0; c < kClasses; ++c) {
      sums[c] += weight * (logits[c] + 128);  // lifted, as division rounds towards zero
      result->scores[c] = static_cast<int8_t>((sums[c] + total / 2) / total - 128);
    }
  }
  return true;
}
{% else %}
bool score(const uint8_t* pixels, Result* result) {
  MicroInterpreter& model = *interpreters[0];
  std::copy_n(pixels, kImageBytes, model.input(0)->data.uint8);
  if (model.Invoke() != kTfLiteOk) return false;
  std::copy_n(model.output(0)->data.int8, kClasses, result->scores);
  for (int e = 0; e < kExperts; ++e) result->runs[e] = static_cast<uint8_t>(model.output(1)->data.i32[e]);
  return true;
}
{% endif %}

}  // namespace

bool classify(const uint8_t* pixels, Result* result) {
  if (!is_loaded() || !score(pixels, result)) return false;
  result->index = best(result->scores, kClasses);
  result->label = kLabels[result->index];
  float total = 0;
  for (const int8_t value : result->scores) {
    total += std::exp(kLogitScale * static_cast<float>(value - result->scores[result->index]));
  }
  result->probability = 1 / total;
  return true;
}

size_t arena_used_bytes() { return is_loaded() ? interpreters[kModelCount - 1]->arena_used_bytes() : 0; }

}  // namespace moelite
