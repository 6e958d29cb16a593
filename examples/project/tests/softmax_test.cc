#include "softmax.h"

#include <gtest/gtest.h>

TEST(Softmax, EqualValuesShareTheWeight) {
  const float x[] = {3, 3, 3, 3};
  float y[4];
  ASSERT_TRUE(softmax_kernel(sizeof(float), x, y, 1, 4));
  EXPECT_FLOAT_EQ(y[0], 0.25);
}

TEST(Softmax, EachRowSumsToOne) {
  const double x[] = {1, 2, -5, 7};
  double y[4];
  ASSERT_TRUE(softmax_kernel(sizeof(double), x, y, 2, 2));
  EXPECT_DOUBLE_EQ(y[0] + y[1], 1);
  EXPECT_DOUBLE_EQ(y[2] + y[3], 1);
}

TEST(Softmax, EmptyRowsTouchNoMemory) {
  EXPECT_TRUE(softmax_kernel(sizeof(float), nullptr, nullptr, 3, 0));
}
