cmake_minimum_required(VERSION 3.20)
project(tinyops CXX)

add_library(tinyops SHARED src/softmax.cc)
target_include_directories(tinyops PUBLIC src)
target_compile_features(tinyops PRIVATE cxx_std_17)

enable_testing()
find_package(GTest REQUIRED)
include(GoogleTest)
add_executable(softmax_test tests/softmax_test.cc)
target_link_libraries(softmax_test tinyops GTest::gtest_main)
gtest_discover_tests(softmax_test DISCOVERY_TIMEOUT 60)
