// Stands in for TFLite Micro's interface. Each model runs in interpreter_server.py, on the reference kernels.
#pragma once

#include <unistd.h>

#include <cassert>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

enum TfLiteStatus { kTfLiteOk };
struct TfLiteTensor {
  union { int8_t* int8; uint8_t* uint8; int32_t* i32; } data;
};

namespace tflite {

inline const unsigned char* GetModel(const unsigned char* model) { return model; }

struct MicroAllocator {
  uint8_t* arena;
  static MicroAllocator* Create(uint8_t* arena, size_t) { return new MicroAllocator{arena}; }
};

template <int kCapacity>
struct MicroMutableOpResolver {
  int count = 0;
#define OP(name) void Add##name() { assert(++count <= kCapacity); }
  OP(Add) OP(ArgMax) OP(Cast) OP(Conv2D) OP(DepthwiseConv2D) OP(Div) OP(Equal) OP(Gather) OP(If) OP(LessEqual)
  OP(MaxPool2D) OP(Maximum) OP(Mean) OP(Mul) OP(Pad) OP(Quantize) OP(Reshape) OP(SelectV2) OP(Sub) OP(While)
};

class MicroInterpreter {
 public:
  template <typename Resolver>
  MicroInterpreter(const unsigned char* model, const Resolver&, MicroAllocator* allocator) : model_(model) {
    // As in a shared arena, every model's tensors lie in the same place.
    for (int i = 0; i < 3; ++i) tensors_[i].data.uint8 = allocator->arena + 1024 * i;
  }

  TfLiteStatus AllocateTensors() {
    static int loaded = 0;
    const size_t size = std::atoi(std::getenv(("MODEL_BYTES_" + std::to_string(loaded++)).c_str()));
    int to[2], from[2];
    if (reinterpret_cast<uintptr_t>(model_) % 16 || pipe(to) || pipe(from)) std::abort();
    if (fork() == 0) {
      dup2(to[0], 0), dup2(from[1], 1), close(to[1]);
      execl("/bin/sh", "sh", "-c", std::getenv("INTERPRETER_SERVER"), nullptr);
    }
    to_ = fdopen(to[1], "w"), from_ = fdopen(from[0], "r");
    send(model_, size);
    return kTfLiteOk;
  }

  TfLiteStatus Invoke() {
    send(tensors_[0].data.uint8, std::atoi(std::getenv("INPUT_BYTES")));
    std::memset(tensors_[0].data.uint8, 0, 3 * 1024);
    for (int i = 1; i < 3; ++i) {
      size_t size = 0;
      for (int byte = 0; byte < 4; ++byte) size = size << 8 | std::fgetc(from_);
      if (std::fread(tensors_[i].data.uint8, 1, size, from_) != size) std::abort();
    }
    return kTfLiteOk;
  }

  TfLiteTensor* input(int) { return &tensors_[0]; }
  TfLiteTensor* output(int index) { return &tensors_[1 + index]; }
  size_t arena_used_bytes() const { return 3 * 1024; }

 private:
  void send(const unsigned char* data, size_t size) {
    for (int shift = 24; shift >= 0; shift -= 8) std::fputc(size >> shift & 255, to_);
    std::fwrite(data, 1, size, to_);
    std::fflush(to_);
  }

  const unsigned char* model_;
  TfLiteTensor tensors_[3];
  std::FILE *to_, *from_;
};

}  // namespace tflite
