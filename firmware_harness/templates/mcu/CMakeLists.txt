# Written by moelite. In your project: add_subdirectory(this folder), then link your firmware to `moelite`.
cmake_minimum_required(VERSION 3.16)
project(moelite CXX)

set(MOELITE_TFLM_TARGET tensorflow-microlite CACHE STRING "Your TFLite Micro library, with its include paths")

add_library(moelite STATIC moelite.cc moelite_model.cc{{ " moelite_self_test.cc" if vectors }})
target_compile_features(moelite PUBLIC cxx_std_17)
target_include_directories(moelite PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(moelite PUBLIC ${MOELITE_TFLM_TARGET})
